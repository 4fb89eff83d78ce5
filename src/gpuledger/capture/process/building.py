"""Runs a workload's `build`."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpuledger.capture.git import repository_of
from gpuledger.capture.process.environment import check_program
from gpuledger.capture.process.listening import injecting
from gpuledger.capture.process.supervised import Supervised, check_outcome, log_beside
from gpuledger.common.digests import data_digest
from gpuledger.common.files import hold
from gpuledger.common.locations import TREES
from gpuledger.config.model import Workload


def build_root(workload: Workload) -> Path:
    return repository_of(Path(workload.workdir)) or Path(workload.workdir).resolve()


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
    with injecting(environment) as variables:
        outcome = Supervised(workload.build, Path(workload.workdir), variables, workload.timeout, log).run()
    check_outcome(outcome, workload.timeout, log, "The `build` command")


def tree_lock(name: str) -> IO[str]:
    TREES.mkdir(parents=True, exist_ok=True)
    return (TREES / f"{name}.lock").open("a+")
