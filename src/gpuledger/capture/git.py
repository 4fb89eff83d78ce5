"""What git says of a project."""

import os
import shutil
import subprocess
import tempfile
from filecmp import cmp
from pathlib import Path
from typing import NamedTuple

from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.common.locations import RESULTS, SNAKEMAKE_FOLDER
from gpuledger.formats.filenames import RECORD


class Revision(NamedTuple):
    commit: str
    tip: str  # of a branch; else the commit again


def git(folder: Path, *arguments: str) -> str | None:
    """What git prints; None if it fails, as outside a repository, or is not installed."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def repository_of(folder: Path) -> Path | None:
    top = git(folder, "rev-parse", "--show-toplevel")
    return Path(top.rstrip("\n")) if top else None


def project_root(folder: Path) -> Path:
    """The repository that `folder` is a part of, or else the folder itself."""
    top = repository_of(folder)
    return top if top and git(folder, "check-ignore", "--quiet", ".") is None else folder.resolve()


def submodules_of(repository: Path) -> dict[str, str]:
    """The commit of each, by its path."""
    entries = (entry for entry in listed_files(repository, "--stage") if entry.startswith("160000 "))
    return {entry.partition("\t")[2]: entry.split()[1] for entry in entries}


def listed_files(repository: Path, *options: str) -> list[str]:
    return (git(repository, "ls-files", "-z", *options) or "").split("\0")[:-1]


def resolve_revision(folder: Path, revision: str, shown: str = "") -> Revision:
    """A branch means the commit where HEAD left it: what others have added since is no part of this change."""
    shown = shown or revision
    if not repository_of(folder):
        cause = (
            f"{folder.resolve()} is in no git repository that git will open"
            if shutil.which("git")
            else "git is not on PATH"
        )
        raise InputError(f"Cannot compare against '{shown}': {cause}. Two workloads can be compared without git.")
    if tip := _verified(folder, f"{revision}^{{commit}}"):
        if not _verified(folder, revision, "--symbolic-full-name").startswith(("refs/heads/", "refs/remotes/")):
            return Revision(tip, tip)
        if base := git(folder, "merge-base", tip, "HEAD", *filter(None, [_verified(folder, "MERGE_HEAD")])):
            return Revision(base.strip(), tip)
        raise InputError(
            f"git finds no commit that HEAD shares with '{revision}'. In a shallow clone, run `git fetch --unshallow`. "
            f"For the tip of that branch, compare against '{revision}~0'."
        )
    branches = (git(folder, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes") or "").split()
    remote = [name for name in branches if name.endswith(f"/{shown}")]
    raise InputError(
        f"git knows no commit '{shown}' here.{did_you_mean(shown, remote or branches)} "
        "In a shallow clone, fetch it first."
    )


def _verified(folder: Path, revision: str, *options: str) -> str:
    return (git(folder, "rev-parse", "--verify", "--quiet", *options, "--end-of-options", revision) or "").strip()


def changed_files(repository: Path, commit: str, tree: Path) -> list[str]:
    """What the working tree has otherwise than `commit`, which is checked out in `tree`."""
    names = _comparing(repository, "diff-index", "--name-only", "-z", commit) or ""
    submodules, changed = submodules_of(tree), listed_files(repository, "--others", "--exclude-standard")
    for name in names.split("\0")[:-1]:
        if name in submodules and (repository / name / ".git").exists():
            changed += (f"{name}/{inner}" for inner in changed_files(repository / name, submodules[name], tree / name))
        # git lists a file that was merely touched, since it may not note in the index that it is the same.
        elif not (
            (repository / name).is_file() and (tree / name).is_file() and cmp(repository / name, tree / name, False)
        ):
            changed.append(name)
    return changed


def _comparing(folder: Path, *arguments: str) -> str | None:
    """To compare files git runs filters and monitors, which would write into .git."""
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as scratch:
        settings = f"lfs.storage={scratch}", f"core.hooksPath={scratch}", "core.fsmonitor=false"
        return git(folder, *(word for setting in settings for word in ("-c", setting)), *arguments)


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
    everything = "--untracked-files=normal", "--ignore-submodules=none"  # whatever the user's config hides
    changes = _comparing(folder, "status", "--porcelain", *everything, "--", ":/", *excluded)
    return commit.strip(), None if changes is None else bool(changes)
