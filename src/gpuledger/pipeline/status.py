"""Records why a job failed, and moves outdated reports aside so that they never pass for new."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.files import read_json, write_json
from gpuledger.outputs import ANALYSIS_FILES, COMPARISON, COMPARISON_REPORT, RUNS
from gpuledger.pipeline.targets import RESULTS, Target
from gpuledger.privacy import public_text
from gpuledger.wording import printable

PUBLISHED = (*ANALYSIS_FILES, RUNS, COMPARISON, COMPARISON_REPORT)
IGNORE_RULES = """\
# Traces, exports and logs embed the environment and the program's output.
raw/
.partial-*/
# Large, and made again from the trace.
ledger.parquet
timeline.perfetto.json.gz
"""


def protect_raw_files() -> None:
    """Makes git ignore what must not be committed."""
    rules = RESULTS / ".gitignore"
    if not rules.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        rules.write_text(IGNORE_RULES)


def make_raw_folder(folder: Path) -> None:
    """It ignores itself, whatever became of the project's own rules."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")


def retire(folder: Path) -> None:
    """Moves a folder's reports to raw/previous/."""
    previous = folder / "raw" / "previous"
    for name in PUBLISHED:
        # Two runs of one target can start at the same moment on a cluster.
        with suppress(FileNotFoundError):
            if (folder / name).exists():
                previous.mkdir(parents=True, exist_ok=True)
                shutil.rmtree(previous / name, ignore_errors=True)
                (folder / name).replace(previous / name)


def remove_other_versions(folder: Path) -> None:
    """Of `export-DIGEST`, say, those with another digest."""
    for other in folder.parent.glob(f"{folder.name.partition('-')[0]}-*"):
        if other != folder:
            shutil.rmtree(other)


@contextmanager
def reporting(subject: str, log: Path) -> Iterator[None]:
    """Turns an error that is the user's to fix into a message without a traceback, and a failed job."""
    try:
        yield
    except (InputError, OSError) as error:
        message = "\n".join(map(printable, f"error: {subject}: {error}".split("\n")))
        print(message, file=sys.stderr)
        with suppress(OSError), log.open("a", encoding="utf-8") as file:
            print(message, file=file)
        sys.exit(1)


@contextmanager
def job(target: Target, step: str, log: Path) -> Iterator[None]:
    """The record of failure is written first, because a job that is killed cannot write one."""
    record = target.raw / "failures" / f"{step.replace(' ', '-')}.json"

    def note(reason: str) -> None:
        write_json(record, {"capture_key": target.capture_key, "reason": f"{step}: {public_text(reason)}"})

    with reporting(f"{target.name}, {step}", log):
        make_raw_folder(target.raw)
        record.parent.mkdir(exist_ok=True)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        note("the job stopped before it finished. It was cancelled, pre-empted, or ran out of time or memory.")
        try:
            yield
        except InputError as error:
            note(error.reason)
            raise
        record.unlink()


def failure_of(target: Target) -> str | None:
    for file in sorted((target.raw / "failures").glob("*.json")):
        with suppress(InputError):
            if (record := read_json(file))["capture_key"] == target.capture_key:
                return str(record["reason"])
    return None
