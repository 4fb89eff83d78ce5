"""`gpuledger run`: starts the pipeline, shows what matters of its output, and takes it down when told to stop."""

import ctypes
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuledger.common.locations import BUNDLED, SNAKEFILE
from gpuledger.common.messages import Mark
from gpuledger.report.progress import progress_line

SHOW_SNAKEMAKE = "--snakemake-output"
INTERRUPTED = 128 + signal.SIGINT
PR_SET_PDEATHSIG = 1
# Whoever passes one of these wants to see what Snakemake prints.
_ASKS_FOR_OUTPUT = {SHOW_SNAKEMAKE, "--verbose", "--printshellcmds", "-p", "--show-failed-logs", "--debug-dag"}
_MARKED = re.compile("|".join(Mark))
_STEPS_DONE = re.compile(r"(\d+ of \d+) steps")
_SUBMITTED = re.compile(r"Submitted job|Job \d+ has been submitted")


def run_pipeline(arguments: Sequence[str], folder: Path = Path()) -> int:
    """Returns 0; 1 if a job, check or gate failed; 2 for a bad config or usage; INTERRUPTED after a signal."""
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
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            process_group=0,  # so that Ctrl-C reaches it once, through us. A second would cut its cleaning up short
            preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGINT, 0, 0, 0),
        ) as pipeline,
        _passing_on_signals(pipeline) as received,
    ):
        try:
            results, unexplained = _follow(pipeline.stderr or (), shows_all=bool(options & _ASKS_FOR_OUTPUT))
        except BrokenPipeError:  # as under `| head`. Snakemake hangs unless its output is read to the end
            pipeline.send_signal(signal.SIGINT)
            pipeline.communicate()
            raise
        status = pipeline.wait()
    if received:
        print("Interrupted. What was finished is kept: run the same command to go on.", file=sys.stderr)
        return INTERRUPTED
    if unexplained is not None:
        sys.stderr.writelines(unexplained)
    sys.stdout.writelines(results)
    return status if status in (0, 2) else 1


def _follow(lines: Iterable[str], shows_all: bool) -> tuple[list[str], list[str] | None]:
    """Shows progress and messages. Returns the summary, and Snakemake's lines if nothing else explains the outcome."""
    results, held_back, doing, done = [], [], "Planning", ""
    has_spoken = needs_snakemake = False
    with progress_line() as announce:
        for line in _untangled(lines):
            mark, text = line[:2], line[2:]
            if mark == Mark.RESULT:
                results.append(text)
            elif mark == Mark.UNEXPLAINED:
                needs_snakemake = True
            elif mark == Mark.PROGRESS and sys.stderr.isatty():
                doing = text.strip()
            elif mark in (Mark.MESSAGE, Mark.PROGRESS):
                has_spoken |= mark == Mark.MESSAGE and text.startswith("error:")
                print(text, end="", file=sys.stderr)
            elif shows_all or _SUBMITTED.match(line):
                print(line, end="", file=sys.stderr)
            else:
                held_back.append(line)
            if steps := _STEPS_DONE.match(line):
                done = f" ({steps[1]} steps done)"
            announce(doing + done)
    return results, held_back if not has_spoken and (needs_snakemake or not results) else None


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
