"""A user's project in a temporary folder, with the stand-in for `nsys profile`."""

import compileall
import json
import os
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import psutil

from gpuledger.config.load import read_yaml
from gpuledger.pipeline.planning import load_plan
from gpuledger.synthetic.timeline import Timeline, ms

from support import ROOT, SUPPORT, executable, run_module, unwrapped
from support.in_process import run_in_process

# All but `profile` goes to the real nsys, if the test wants that.
NSYS_STAND_IN = f"""#!/bin/sh
[ "$1" = profile ] && exec "{sys.executable}" -IS "{SUPPORT}/nsys_stand_in.py" "$@"
[ -n "$STAND_IN_REAL_NSYS" ] && exec "$STAND_IN_REAL_NSYS" "$@"
[ "$1" = --version ] && echo stand-in version 2026.0
"""


def small_trace(copies=1, kernel=ms(1)):  # noqa: B008
    trace = Timeline()
    for _ in range(3):
        with trace.range("iteration"):
            for stage in ("preprocessing", "postprocessing"):
                with trace.range(stage), trace.range("resize"):
                    trace.kernel("scale", lasts=kernel)
            for _ in range(copies):
                trace.copy("DtoH", 1200 // copies)
            trace.sync()
    return trace


class Project:
    def __init__(self, tmp_path):
        self.folder, self.tools = tmp_path / "my project 100%", tmp_path / "tools"
        self.folder.mkdir()
        nsys = executable(self.tools / "nsys", NSYS_STAND_IN)
        self.variables = {
            "GPULEDGER_NSYS": str(nsys),
            "STAND_IN_REAL_NSYS": "",  # its summaries take time, and few tests are about them
            "STAND_IN_LOG": str(self.tools / "captures.jsonl"),
            "STAND_IN_DEFAULT_TRACE": str(small_trace().save(self.tools / "default.sqlite")),
            "TMPDIR": str(self.tools),  # holds the machine's capture lock, which other tests must not wait for
        }
        # As in an activated environment, `python` is the one that has nvtx.
        self.variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.write("work.sh", "true\n")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def configure(self, text):
        return self.write("config/config.yaml", text)

    def plan(self):
        return load_plan([], read_yaml(self.folder / "config" / "config.yaml"))

    def target(self, workload):
        """The one target of a new config, in which PYTHON stands for this interpreter."""
        self.configure(f"workloads: [{{name: w, {workload}}}]".replace("PYTHON", sys.executable))
        return self.plan().targets["w/local"]

    def processes(self):
        """Those, other than this one, that are still running in its folder."""
        found = (p for p in psutil.process_iter(["cwd", "cmdline"]) if p.info["cwd"] == str(self.folder))
        return [process.info["cmdline"] for process in found if process.pid != os.getpid()]

    def run(self, module, *arguments, **variables):
        return run_module(module, *arguments, cwd=self.folder, env=self.environment() | variables)

    def run_release(self, source, module, *arguments):
        """Runs the gpuledger in `source`, a copy of the repository, with the variables that this one gets."""
        folder = source / "environment"
        if not folder.exists():
            compileall.compile_dir(source / "src", quiet=1)  # or each of its jobs would
            venv.create(folder, symlinks=True)
            paths = f"{source / 'src'}\n{sysconfig.get_path('purelib')}"
            (next(folder.glob("lib/*/site-packages")) / "release.pth").write_text(paths)
        return run_module(module, *arguments, python=folder / "bin/python", cwd=self.folder, env=self.environment())

    def environment(self):
        hidden = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")
        inherited = {name: value for name, value in os.environ.items() if name not in hidden}
        return inherited | self.variables

    def build(self, *arguments, status=0, **variables):
        """As `gpuledger run`, but in this process and without Snakemake."""
        found, said = run_in_process(self.folder, arguments, self.environment() | variables)
        assert found == status and "Traceback" not in said, said
        return said

    def snakemake(self, *arguments, status=0, **variables):
        done = self.run("snakemake", *arguments, "--snakefile", ROOT / "Snakefile", "--cores", 4, **variables)
        assert done.returncode == status, done.stdout
        assert "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def gpuledger(self, *arguments, status=0, **variables):
        done = self.run("gpuledger", *arguments, **variables)
        assert done.returncode == status, done.stdout
        assert "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def new_captures(self):
        """Those since the last call."""
        log = self.tools / "captures.jsonl"
        entries = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        log.unlink(missing_ok=True)
        return entries

    def text(self, name):
        return unwrapped((self.folder / "results" / name).read_text())

    def analysis(self, target):
        return json.loads(self.text(f"{target}/analysis.json"))
