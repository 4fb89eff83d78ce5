"""What git says of a project."""

import os
import subprocess
from pathlib import Path

from gpuledger.common.locations import RESULTS


def git(folder: Path, *arguments: str) -> str | None:
    """None outside a repository, or without git."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether anything but the pipeline's own output differs from it."""
    commit, top = git(folder, "rev-parse", "HEAD"), git(folder, "rev-parse", "--show-toplevel")
    if not commit or not top:
        return None, None
    ours = [path for path in (RESULTS.resolve(), Path(".snakemake").resolve()) if path.is_relative_to(top.strip())]
    excluded = [f":(top,literal,exclude){path.relative_to(top.strip())}" for path in ours]
    changes = git(folder, "status", "--porcelain", "--", ":/", *excluded)
    return commit.strip(), None if changes is None else bool(changes)
