"""Runs a workload's `build`, and says what it may have been made from."""

import fcntl
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

from gpuledger.capture.environment import check_program, keeping_to_revision
from gpuledger.capture.git import listed_files, repository_of
from gpuledger.capture.process import Supervised, check_outcome, log_beside
from gpuledger.capture.stamps import MOST_TREE_FILES, files_in
from gpuledger.capture.usage import head_of
from gpuledger.common.digests import data_digest
from gpuledger.common.locations import TREES
from gpuledger.config.model import Workload

CODE = re.compile(
    r".*\.(py|pyx|pxd|sh|jl|cu|cuh|c|cc|cpp|cxx|h|hh|hpp|inl|f|f90|cuf|rs|go|cmake|mk)|(gnu)?makefile|cmakelists\.txt",
    re.IGNORECASE,
)
_PROSE = re.compile(r".*\.(md|rst|ipynb)|\.git\w+|LICENSE.*")
_COMPILED_SUFFIXES = (".o", ".a", ".so", ".d", ".mod", ".pyc", ".ptx", ".cubin", ".fatbin")


def is_compiled(file: Path) -> bool:
    return file.suffix in _COMPILED_SUFFIXES or (file.is_file() and head_of(file, 4) == b"\x7fELF")


def build_root(workload: Workload) -> Path:
    return repository_of(Path(workload.workdir)) or Path(workload.workdir).resolve()


def build_inputs(root: Path, left_out: Collection[Path]) -> list[Path]:
    """A build does not say what it reads. So all that git tracks counts, but for prose, and any other code."""
    tracked = [root / name for name in listed_files(root)]
    others = [root / name for name in listed_files(root, "--others", "--exclude-standard")]
    # A folder in git's list is a submodule.
    folders = [path for path in tracked if path.is_dir() and not path.is_symlink()] if tracked or others else [root]
    others += (file for folder in folders for file in islice(files_in(folder), MOST_TREE_FILES))
    files = [file for file in tracked if not _PROSE.fullmatch(file.name)] + [
        f for f in others if CODE.fullmatch(f.name)
    ]
    kept = (file for file in files if file.is_file() and not any(map(file.is_relative_to, left_out)))
    return sorted(set(islice(kept, MOST_TREE_FILES)))


@contextmanager
def built(workload: Workload, environment: Mapping[str, str], root: Path, key: str, log: Path) -> Iterator[None]:
    """Builds unless the tree's last build had this `key`. During the block, no job builds anything else there."""
    with tree_lock(f"build-{data_digest(str(root).encode(errors='replace').hex())[:16]}") as lock:
        last = Path(lock.name).with_suffix(".last")

        def is_built() -> bool:
            return last.is_file() and last.read_text() == key

        hold(lock, fcntl.LOCK_SH)
        while not is_built():
            hold(lock, fcntl.LOCK_EX)
            if not is_built():
                last.unlink(missing_ok=True)
                _build(workload, environment, log_beside(log, "build"))
                last.write_text(key)
            hold(lock, fcntl.LOCK_SH)
        yield


def _build(workload: Workload, environment: Mapping[str, str], log: Path) -> None:
    check_program(workload.build[0], "build", workload, environment)
    with keeping_to_revision(environment) as own:
        outcome = Supervised(workload.build, Path(workload.workdir), own, workload.timeout, log).run()
    check_outcome(outcome, workload.timeout, log, "The `build` command")


def tree_lock(name: str) -> IO[str]:
    TREES.mkdir(parents=True, exist_ok=True)
    return (TREES / f"{name}.lock").open("a+")


def hold(lock: IO[str], kind: int) -> None:
    """Lets go first: two jobs that each waited for the other to do so would wait for ever."""
    with suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(lock, fcntl.LOCK_UN)
        fcntl.flock(lock, kind)
