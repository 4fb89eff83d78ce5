"""One rank's report may be unreadable. Its stage then leaves a note in place of its product, and succeeds.

If the stage failed, Snakemake would not merge the other ranks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.files import read_json, write_json
from gpuledger.common.privacy import public_text
from gpuledger.pipeline.plan.paths import PROBLEM

PROBLEM_VERSION = 1


@contextmanager
def noting_damage(folder: Path, is_one_rank: bool = True) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if isinstance(error, MachineError) or not is_one_rank:
            raise
        # The message begins with the path of a file that the reader need not know.
        reason = error.reason.partition(": ")[2] or error.reason
        write_json(folder / PROBLEM, {"problem_version": PROBLEM_VERSION, "reason": public_text(reason)})


def problem_in(folder: Path) -> str | None:
    return str(read_json(folder / PROBLEM)["reason"]) if (folder / PROBLEM).is_file() else None
