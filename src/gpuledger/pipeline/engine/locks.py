"""Keeps two pipelines from working on the same result.

The workflow's profile turns Snakemake's own lock off, since it outlasts a killed pipeline. These locks do not.
"""

import errno
import fcntl
import shutil
import time
import zlib

from gpuledger.common.locations import SNAKEMAKE_FOLDER, TREES
from gpuledger.common.messages import say
from gpuledger.pipeline.plan.paths import PLANS

PATIENCE_SECONDS = 10  # long enough for a pipeline that was just told to stop to end its workload
KEPT_PLANS = 10  # so that a failed job's command still works after a few more runs


class Locks:
    """Each lock is one byte of one file. All living pipelines share byte 0, and each result has a byte of its own."""

    def __init__(self) -> None:
        self._file = (SNAKEMAKE_FOLDER / "gpuledger.lock").open("a+")
        self._clean_up_if_alone()  # after a killed pipeline
        while not self._take(0, fcntl.LOCK_SH):
            time.sleep(0.05)

    def hold(self, subject: str) -> bool:
        """False if another pipeline keeps the result for too long."""
        byte, deadline = 1 + zlib.crc32(subject.encode()), time.monotonic() + PATIENCE_SECONDS
        if not self._take(byte):
            say(f"Another pipeline is working on {subject}. Waiting up to {PATIENCE_SECONDS} s for its end.")
        while not self._take(byte):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def release(self) -> None:
        self._clean_up_if_alone()
        self._file.close()

    def _take(self, byte: int, kind: int = fcntl.LOCK_EX) -> bool:
        try:
            fcntl.lockf(self._file, kind | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)  # some cluster file systems have no locks
        return True

    def _clean_up_if_alone(self) -> None:
        """Removes the revisions that were checked out, and old plans."""
        if self._take(0):
            shutil.rmtree(TREES, ignore_errors=True)
            for file in sorted(PLANS.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)[:-KEPT_PLANS]:
                file.unlink()
