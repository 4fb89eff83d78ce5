"""Writes a commit's files, and its submodules', into a folder. The repository is only read.

`git worktree` would leave a record in the repository, and a clone would lack its filters and credentials.
"""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuledger.capture.git import listed_files, submodules_of
from gpuledger.common.errors import RunError
from gpuledger.common.files import head_of
from gpuledger.common.formatting import some_listed

_NO_SIDE_EFFECTS = (
    *("core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false", "index.sparse=false"),
    *("submodule.recurse=false", f"core.hooksPath={os.devnull}", "core.bare=false", "gc.auto=0"),
)
# Inside a git hook these name the user's repository and index.
_OF_THE_CALLER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
# Whatever the user's settings, large files arrive whole.
_WITH_LFS = {"filter.lfs.process": "git-lfs filter-process", "filter.lfs.required": "true", "lfs.fetchinclude": ""}


def _git(folder: Path, *arguments: str, settings: Collection[tuple[str, str]] = (), **variables: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLER} | variables
    # Not as arguments, which anyone on the machine can see: the repository's settings can hold its credentials.
    for number, (name, value) in enumerate(settings, int(environment.get("GIT_CONFIG_COUNT") or 0)):
        environment |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        environment["GIT_CONFIG_COUNT"] = str(number + 1)
    command = ["git", "--no-optional-locks", *(word for pair in _NO_SIDE_EFFECTS for word in ("-c", pair)), *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise RunError(
            f"git could not be run ({error.strerror}). A revision needs it wherever it is captured."
        ) from None
    if done.returncode:
        raise RunError("git could not check the revision out.", done.stderr.decode(errors="replace"))
    return os.fsdecode(done.stdout).removesuffix("\n")


def check_out(repository: Path, revision: str, tree: Path, shared: Collection[Path]) -> None:
    """`tree` becomes a repository of its own, which borrows the objects, so that a build can run `git describe`.

    What it has to fetch goes there too. `shared` are the working tree's paths that will replace the commit's.
    """
    _check_has_no_pointers(repository, "The working tree", repository, shared)
    common = (repository / _git(repository, "rev-parse", "--git-common-dir")).resolve()
    tree.mkdir(parents=True, exist_ok=True)
    is_sha256 = len(revision) == 64 or _git(repository, "rev-parse", "--show-object-format") == "sha256"
    _git(tree, "init", "--quiet", "--template=", *["--object-format=sha256"] * is_sha256)
    (tree / ".git/objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    for name in ("shallow", "info/attributes", "git-crypt/keys/default"):
        if (common / name).is_file():
            (tree / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(common / name, tree / ".git" / name)
    tags = _git(repository, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (tree / ".git/packed-refs").write_bytes(os.fsencode(f"{tags}\n" * bool(tags)))

    skipped = ",".join(f"/{path.relative_to(repository)}" for path in shared if path.is_relative_to(repository))
    settings = [*_settings_of(repository), ("lfs.fetchexclude", skipped)]
    settings += _WITH_LFS.items() if shutil.which("git-lfs") else ()
    try:
        commit = _git(tree, "rev-parse", "--verify", f"{revision}^{{commit}}")
    except RunError:  # a shallow clone lacks the commit that a submodule was at before
        _git(tree, "fetch", "--quiet", "--no-tags", "--depth=1", "origin", commit := revision, settings=settings)
    _git(tree, "update-ref", "--no-deref", "HEAD", commit)
    _git(tree, "read-tree", "--reset", "-u", commit, settings=settings, GIT_LFS_SKIP_SMUDGE="0")
    _check_has_no_pointers(tree, "The revision", repository, shared)
    for entry in listed_files(repository, "-t"):  # what a sparse working tree lacks, the revision must lack too
        if entry.startswith("S ") and not os.path.lexists(repository / entry[2:]) and (tree / entry[2:]).is_file():
            (tree / entry[2:]).unlink()
    for path, pinned in submodules_of(tree).items():
        _check_out_submodule(repository, common, path, pinned, tree, shared)


def _settings_of(repository: Path) -> Iterator[tuple[str, str]]:
    """The settings in the repository's own config that bear on a checkout or a fetch."""
    for entry in _git(repository, "config", "--local", "--includes", "--list", "-z").split("\0"):
        name, has_value, value = entry.partition("\n")
        if name and not name.startswith(("include", "extensions.", "core.worktree", "core.repositoryformat")):
            yield name, value if has_value else "true"


def _check_has_no_pointers(tree: Path, subject: str, repository: Path, shared: Collection[Path]) -> None:
    """Refuses Git LFS pointers: one side would read a few lines where the other reads the data."""
    pointers = [
        name
        for name in listed_files(tree, "--", ":(attr:filter=lfs)")
        if head_of(tree / name, 23) == b"version https://git-lfs"
        and not any(map((repository / name).is_relative_to, shared))
    ]
    if pointers:
        raise RunError(
            f"{subject} has Git LFS pointers in place of files, so the two sides would not get the same data.",
            f"They are {some_listed(pointers)}. Install Git LFS and run `git lfs pull`; in GitHub Actions, check out "
            "with `lfs: true`. If the workload does not read them, list them under `shared`.",
        )


def _check_out_submodule(
    repository: Path, common: Path, path: str, commit: str, tree: Path, shared: Collection[Path]
) -> None:
    """An uninitialised submodule stays empty, as in the working tree. A since-removed one is checked out."""
    is_in_use = (repository / path / ".git").exists()
    source = repository / path if is_in_use else common / "modules" / path
    try:
        if is_in_use or (source.is_dir() and path not in submodules_of(repository)):
            check_out(source, commit, tree / path, shared)
    except RunError as error:
        if is_in_use:
            reason = f"The submodule {path} cannot be checked out at {commit[:12]}. Run `git fetch` in it."
            raise RunError(reason, str(error)) from None
