"""Writes a commit's files, and its submodules', into a folder. The repository is only read.

`git worktree` would leave a record in the repository, and a clone would lack its filters, such as Git LFS.
"""

import os
import shutil
import subprocess
from pathlib import Path

from gpuledger.common.errors import RunError

_NO_SIDE_EFFECTS = (
    *("core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false", "index.sparse=false"),
    *("submodule.recurse=false", f"core.hooksPath={os.devnull}", "core.bare=false"),
)
# Inside a git hook these name the user's repository and index.
_OF_THE_CALLER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLER} | variables
    command = ["git", "--no-optional-locks", *(word for own in _NO_SIDE_EFFECTS for word in ("-c", own)), *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise RunError(
            f"git could not be run ({error.strerror}). A revision needs it wherever it is captured."
        ) from None
    if done.returncode:
        raise RunError("git could not check the revision out.", done.stderr.decode(errors="replace"))
    return os.fsdecode(done.stdout).removesuffix("\n")


def check_out(repository: Path, revision: str, tree: Path) -> None:
    """`tree` becomes a repository of its own, which borrows the objects, so that a build can run `git describe`."""
    own = Path(_git(repository, "rev-parse", "--absolute-git-dir"))
    common = (repository / _git(repository, "rev-parse", "--git-common-dir")).resolve()
    commit = _git(repository, "rev-parse", "--verify", f"{revision}^{{commit}}")
    tree.mkdir(parents=True, exist_ok=True)
    _git(tree, "init", "--quiet", "--template=", *["--object-format=sha256"] * (len(commit) == 64))
    (tree / ".git/objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    if (common / "shallow").is_file():
        shutil.copyfile(common / "shallow", tree / ".git/shallow")
    tags = _git(repository, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (tree / ".git/packed-refs").write_bytes(os.fsencode(f"{tags}\n" * bool(tags)))
    _git(tree, "update-ref", "--no-deref", "HEAD", commit)
    place = {"GIT_DIR": str(own), "GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": str(tree / ".git/index")}
    _git(tree, "read-tree", "--reset", "-u", commit, **place)

    for entry in _git(tree, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith("160000 "):
            _check_out_submodule(repository, common, entry.partition("\t")[2], entry.split()[1], tree)


def _check_out_submodule(repository: Path, common: Path, path: str, commit: str, tree: Path) -> None:
    """One that was never initialised stays empty, as it is in the working tree. One that was removed since is kept."""
    is_in_use = (repository / path / ".git").exists()
    source = repository / path if is_in_use else common / "modules" / path
    try:
        if is_in_use or source.is_dir():
            check_out(source, commit, tree / path)
    except RunError as error:
        if is_in_use:
            reason = f"The submodule {path} cannot be checked out at {commit[:12]}. Run `git fetch` in it."
            raise RunError(reason, str(error)) from None
