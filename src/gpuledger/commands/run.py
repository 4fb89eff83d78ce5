"""`gpuledger run`: starts the pipeline, shows what matters of its output, and takes it down when told to stop."""

import ctypes
import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from gpuledger.common.errors import BAD_INPUT, FAILED, INTERRUPTED, WORKLOAD_FAILED
from gpuledger.common.formatting import as_json
from gpuledger.common.locations import BUNDLED, SNAKEFILE
from gpuledger.common.messages import Mark
from gpuledger.formats.answers import ANSWER_VERSION
from gpuledger.formats.answers.doing import Outcome
from gpuledger.report.progress import progress_line

SHOW_SNAKEMAKE = "--snakemake-output"
PR_SET_PDEATHSIG = 1
_RESUME = "Interrupted. What was finished is kept: run the same command to go on."
# Whoever passes one of these wants to see what Snakemake prints.
_ASKS_FOR_OUTPUT = {SHOW_SNAKEMAKE, "--verbose", "--printshellcmds", "-p", "--show-failed-logs", "--debug-dag"}
_MARKED = re.compile("|".join(Mark))
_STEPS_DONE = re.compile(r"(\d+ of \d+) steps")
_SUBMITTED = re.compile(r"Submitted job|Job \d+ has been submitted")


@dataclass
class Heard:
    """What the pipeline said."""

    status: int = 0
    results: list[str] = field(default_factory=list)  # the summary's lines
    outcomes: list[Outcome] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)  # Snakemake's lines, if nothing else explains the outcome

    @property
    def error(self) -> str:
        """Why a result is missing."""
        if self.status == INTERRUPTED:
            return _RESUME
        missing = [own for own in self.outcomes if own["state"] == "failed"]
        said = "".join(self.errors or self.unexplained[-20:]).strip().removeprefix("error: ")
        return f"{missing[0]['name']}: {missing[0]['reason']}" if missing else said or "Nothing was made."


def run_pipeline(arguments: Sequence[str], folder: Path = Path(), wants_json: bool = False) -> int:
    """Returns the exit status."""
    heard = hear_pipeline(arguments, folder, wants_json)
    sys.stdout.writelines([f"{as_json(_answer(heard))}\n"] if wants_json else heard.results)
    return heard.status


def _answer(heard: Heard) -> dict[str, object]:
    first = next((own for own in heard.outcomes if "headline" in own), dict[str, object]())
    answer = {"answer_version": ANSWER_VERSION, "exit_status": heard.status}
    leading = {key: value for key, value in first.items() if key in ("headline", "verdict", "gates")}
    states = {own["state"] for own in heard.outcomes}
    is_judged = heard.status == FAILED and "checks failed" in states and "failed" not in states
    return (
        answer
        | leading
        | {"results": heard.outcomes}
        | ({"error": heard.error} if heard.status and not is_judged else {})
    )


def hear_pipeline(arguments: Sequence[str], folder: Path, keeps_stdout_free: bool) -> Heard:
    """Runs it, with its progress and messages on standard error."""
    options = {argument.partition("=")[0] if argument.startswith("--") else argument[:2] for argument in arguments}
    defaults = ["--snakefile", str(SNAKEFILE), "--workflow-profile", str(BUNDLED / "profiles" / "default")]
    defaults += [] if options & {"--cores", "-c", "--jobs", "-j"} else ["--cores", "4"]
    # Ours go last: several of Snakemake's options take any number of words.
    given = [argument for argument in arguments if argument != SHOW_SNAKEMAKE]
    command = [sys.executable, "-P", "-m", "gpuledger.commands.driver", *given, *defaults]
    with (
        subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__ if keeps_stdout_free else None,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            process_group=0,  # so that Ctrl-C reaches it once, through us. A second would cut its cleaning up short
            preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGINT, 0, 0, 0),
        ) as pipeline,
        _passing_on_signals(pipeline) as received,
    ):
        try:
            heard = _follow(pipeline.stderr or (), shows_all=bool(options & _ASKS_FOR_OUTPUT))
        except BrokenPipeError:  # as under `| head`. Snakemake hangs unless its output is read to the end
            pipeline.send_signal(signal.SIGINT)
            pipeline.communicate()
            raise
        status = pipeline.wait()
    sys.stderr.writelines([f"{_RESUME}\n"] if received else heard.unexplained)
    heard.status = status if status in (0, BAD_INPUT, WORKLOAD_FAILED) else FAILED
    return Heard(INTERRUPTED) if received else heard


def _follow(lines: Iterable[str], shows_all: bool) -> Heard:
    """Shows progress and messages, and keeps the rest."""
    heard, held_back, doing, done, needs_snakemake = Heard(), [], "Planning", "", False
    with progress_line() as announce:
        for line in _without_repeated_output(_untangled(lines)):
            mark, text = line[:2], line[2:]
            if mark == Mark.RESULT:
                heard.results.append(text)
            elif mark == Mark.OUTCOMES:
                heard.outcomes = json.loads(text)
            elif mark == Mark.UNEXPLAINED:
                needs_snakemake = True
            elif mark == Mark.PROGRESS and sys.stderr.isatty():
                doing = text.strip()
            elif mark in (Mark.MESSAGE, Mark.PROGRESS, Mark.OUTPUT):
                heard.errors += [text] if mark == Mark.MESSAGE and (heard.errors or text.startswith("error:")) else []
                print(text, end="", file=sys.stderr)
            elif shows_all or _SUBMITTED.match(line):
                print(line, end="", file=sys.stderr)
            else:
                held_back.append(line)
            if steps := _STEPS_DONE.match(line):
                done = f" ({steps[1]} steps done)"
            announce(doing + done)
    heard.unexplained = held_back if not heard.errors and (needs_snakemake or not heard.results) else []
    return heard


def _without_repeated_output(lines: Iterable[str]) -> Iterator[str]:
    """Both sides of a comparison, or many commits, often end in the same traceback."""
    endings = set[str]()
    for is_output, group in groupby(lines, lambda line: line.startswith(Mark.OUTPUT)):
        if not is_output:
            yield from group
        elif (output := list(group))[-1] in endings:
            yield f"{Mark.OUTPUT}  (It ends as the one above does.)\n"
        else:
            endings.add(output[-1])
            yield from output


def _untangled(lines: Iterable[str]) -> Iterator[str]:
    """Snakemake writes a line and its end separately, so one of ours can land between the two."""
    for line in lines:
        start = found.start() if (found := _MARKED.search(line)) else 0
        if start:
            yield f"{line[:start]}\n"
        yield line[start:]


@contextmanager
def _passing_on_signals(pipeline: subprocess.Popen[str]) -> Iterator[list[int]]:
    """Gives the list of signals received. The first asks the pipeline to stop; a second kills it."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        pipeline.send_signal(signal.SIGINT if len(received) == 1 else signal.SIGKILL)

    # Under nohup, a hang-up must stay ignored.
    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]
    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
