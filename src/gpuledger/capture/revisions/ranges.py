"""The commits from one revision to another, in the order in which one branch got them."""

from pathlib import Path

from gpuledger.capture.git import git, resolve_revision
from gpuledger.common.errors import InputError
from gpuledger.formats.history import Commit


def resolve_range(folder: Path, text: str) -> tuple[str, str]:
    """OLD..NEW as two hashes. If OLD has moved on since NEW left it, it means the commit where that happened."""
    old, dots, new = text.partition("..")
    if not (old and dots) or new.startswith("."):
        raise InputError(f"'{text}' is no range of commits. Write OLD..NEW with two dots, as in v1.2..HEAD.")
    first, last = (resolve_revision(folder, f"{name}~0", shown=name).commit for name in (old, new or "HEAD"))
    if not (base := fork_point(folder, first, last)):
        raise InputError(
            f"git finds no commit that the ends of '{text}' share. In a shallow clone, run `git fetch --unshallow`."
        )
    if base == last != first:
        raise InputError(f"'{text}' runs backwards. Write {new or 'HEAD'}..{old}.")
    return base, last


def fork_point(folder: Path, first: str, second: str) -> str:
    return (git(folder, "merge-base", first, second) or "").strip()


def first_parents(folder: Path, old: str, new: str) -> list[str]:
    """From `old` on. A merge stands for all that it brought, and each commit has all the changes of those before it."""
    descendants = set(_lines(folder, "rev-list", "--ancestry-path", f"{old}..{new}"))
    line = _lines(folder, "rev-list", "--first-parent", "--reverse", f"{old}..{new}")
    return [old, *(commit for commit in line if commit in descendants)]


def all_between(folder: Path, old: str, new: str) -> list[str]:
    """All that `new` has and `old` lacks, merged branches too."""
    return _lines(folder, "rev-list", "--topo-order", "--reverse", f"{old}..{new}")


def parents_of(folder: Path, commit: str) -> list[str]:
    return _lines(folder, "rev-parse", f"{commit}^@")


def described(folder: Path, commits: list[str]) -> dict[str, Commit]:
    found, at_once = {}, 500  # a command line has its limit
    for first in range(0, len(commits), at_once):
        options = "--no-walk", "--no-commit-header", "--encoding=UTF-8", "--format=%H %cI %s"
        for line in _lines(folder, "rev-list", *options, *commits[first : first + at_once], "--"):
            commit, date, subject = line.split(" ", 2)
            found[commit] = Commit(commit=commit, date=date, subject=subject.encode(errors="replace").decode())
    return found


def _lines(folder: Path, *arguments: str) -> list[str]:
    return (git(folder, *arguments) or "").split("\n")[:-1]
