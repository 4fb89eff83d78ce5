"""What git says of a project."""

import os
import shutil
import subprocess
from pathlib import Path

from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.common.locations import RESULTS, SNAKEMAKE_FOLDER
from gpuledger.formats.filenames import RECORD


def git(folder: Path, *arguments: str) -> str | None:
    """None outside a repository, or without git."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def repository_of(folder: Path) -> Path | None:
    top = git(folder, "rev-parse", "--show-toplevel")
    return Path(top.rstrip("\n")) if top else None


def listed_files(repository: Path, *options: str) -> list[str]:
    return (git(repository, "ls-files", "-z", *options) or "").split("\0")[:-1]


def resolve_revision(folder: Path, revision: str) -> str:
    """The commit that `revision` names in the repository around `folder`."""
    if not repository_of(folder):
        cause = (
            f"{folder.resolve()} is in no git repository that git will open"
            if shutil.which("git")
            else "git is not on PATH"
        )
        raise InputError(f"Cannot compare against '{revision}': {cause}. Two workloads can be compared without git.")
    if commit := git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"):
        return commit.strip()
    branches = (git(folder, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes") or "").split()
    remote = [name for name in branches if name.endswith(f"/{revision}")]
    raise InputError(
        f"git knows no commit '{revision}' here.{did_you_mean(revision, remote or branches)} "
        "In a shallow clone, fetch it first."
    )


def own_paths(workdir: Path) -> list[Path]:
    """What the pipeline writes. A project that `gpuledger profile` made inside its workload's folder is all ours."""
    is_inside = workdir.resolve() in Path.cwd().parents and Path("config", RECORD).exists()
    return [RESULTS.resolve(), SNAKEMAKE_FOLDER.resolve(), *[Path("config").resolve()] * is_inside]


def git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether anything but the pipeline's own output differs from it."""
    commit, top = git(folder, "rev-parse", "HEAD"), repository_of(folder)
    if not commit or not top:
        return None, None
    ours = [path for path in own_paths(folder) if path.is_relative_to(top)]
    excluded = [f":(top,literal,exclude){path.relative_to(top)}" for path in ours]
    changes = git(folder, "status", "--porcelain", "--", ":/", *excluded)
    return commit.strip(), None if changes is None else bool(changes)
