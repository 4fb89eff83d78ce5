"""A reader who follows a page of the manual from top to bottom, in the working folder."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from support import plain
from support.in_process import hear_in_process

FILE_NAME = re.compile(r"(?:#|//) ([\w/]+\.\w+)\n")
# A commit, or a number with its unit of time.
FIGURE = re.compile(r"\b[0-9a-f]{12}\b|\d[\d.,]*(?: [mµn]?s\b)?")


def blocks(text, *languages):
    return [(kind, body) for kind, body in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text) if kind in languages]


def section(text, heading):
    return re.search(rf"(?ms)^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)[1]


class Reader:
    """With `cli`, gpuledger's commands and their pipeline run in this process. All else runs in bash."""

    def __init__(self, cli, monkeypatch):
        self.cli, self.program, self.output = cli, shutil.which("gpuledger"), {}
        for module in ("run", "commits.bench"):
            monkeypatch.setattr(f"gpuledger.commands.{module}.hear_pipeline", _hear)

    def follow(self, text, times_vary=False):
        """Saves each block that begins with a file's name, and runs each `sh` block.

        Every line of a `text` block must be part of what the last `sh` block printed. With `times_vary`, any figure
        fits any other.
        """

        def comparable(words):
            words = re.sub(r"\s+", " ", plain(words))
            return FIGURE.sub("#", words) if times_vary else words

        said = None
        for kind, body in blocks(text, "sh", "text", "yaml", "python", "c", "cuda"):
            if kind == "sh":
                said = "".join(map(self.run, body.splitlines()))
            elif kind == "text":
                assert [line for line in body.splitlines() if comparable(line) not in comparable(said)] == [], said
            elif name := FILE_NAME.match(body):
                Path(name[1]).parent.mkdir(exist_ok=True)
                Path(name[1]).write_text(body)
        assert said is not None, "there was no command to run"

    def run(self, line):
        """It must exit with 0, or as its comment says. `output` keeps the last of each gpuledger command."""
        program, *words = shlex.split(line, comments=True)
        if program == "gpuledger" and self.cli:
            expanded = (sorted(Path().glob(word)) if "/*" in word else [word] for word in words)
            done = self.cli(*(word for some in expanded for word in some))
            status, said = done.exit_code, done.output
        else:
            script = f'gpuledger() {{ {shlex.quote(self.program)} "$@"; }}\n{line}'
            done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            status, said = done.returncode, done.stdout
        expected = re.search(r"#.*exits with (\d+)", line)
        assert status == (int(expected[1]) if expected else 0), f"{line}\n{said}"
        if program == "gpuledger":
            self.output[words[0]] = said
        return said


def _hear(arguments, folder, keeps_stdout_free):
    here = [] if "--directory" in arguments else ["--directory", str(Path.cwd())]
    return hear_in_process([*arguments, *here], folder, keeps_stdout_free)
