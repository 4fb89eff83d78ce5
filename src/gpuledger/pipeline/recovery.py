"""Tells whether an earlier pipeline in this folder is still alive. Snakemake's own lock outlasts a killed one."""

import fcntl
import shutil
import time
from contextlib import suppress
from typing import IO

from gpuledger.common.files import make_ignored_folder
from gpuledger.common.locations import SNAKEMAKE_FOLDER, TREES
from gpuledger.common.messages import say

# Long enough for a pipeline that was just told to stop to end its workload.
PATIENCE_SECONDS = 10


def ignore_snakemake_folder() -> None:
    """Its logs and records can quote the config, secrets included. `gpuledger init` has not run in a clone."""
    with suppress(OSError):
        make_ignored_folder(SNAKEMAKE_FOLDER)


def join_running_pipelines() -> tuple[IO[str], bool]:
    """A lock to hold for as long as this pipeline lives, and whether it is the only one."""
    lock, deadline = (SNAKEMAKE_FOLDER / "gpuledger.lock").open("a"), time.monotonic() + PATIENCE_SECONDS
    is_alone = has_waited = False
    with suppress(OSError):  # without locks on this file system, assume that there are others
        while not is_alone and time.monotonic() < deadline:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_alone = True
            except BlockingIOError:
                if not has_waited:
                    say(f"Another pipeline is running in this folder. Waiting up to {PATIENCE_SECONDS} s for its end.")
                has_waited = True
                time.sleep(0.05)
        if is_alone:
            shutil.rmtree(TREES, ignore_errors=True)  # a killed pipeline's
        fcntl.flock(lock, fcntl.LOCK_SH)
    return lock, is_alone


def leave_running_pipelines(lock: IO[str]) -> None:
    """The last one to leave removes the revisions that were checked out."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    except OSError:
        pass  # without locks on this file system, nobody else would ever remove them
    shutil.rmtree(TREES, ignore_errors=True)
