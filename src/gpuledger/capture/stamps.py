"""Stamps say later whether files have changed: those that a capture used, or the whole working tree."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

from gpuledger.capture.git import git, listed_files, repository_of
from gpuledger.capture.injected.gpuledger_redirect import is_environment
from gpuledger.common.digests import DigestCache, signature
from gpuledger.common.locations import RESULTS
from gpuledger.formats.manifest import Stamp

# Beyond this, the largest files go by size and time: reading a data set again would take longer than the capture.
MOST_DIGESTED_BYTES = 512 << 20
MOST_TREE_FILES = 50_000
_CLUTTER = re.compile(
    r"\.(git\w*|hg|svn|snakemake|tox|nox|idea|vscode|cache|\w+_cache|ipynb_checkpoints|DS_Store)|__pycache__"
    r"|\..*\.sw[a-p]|\.#.*|\.nfs\w+|.*~|slurm-\d+\.out|nohup\.out"
)


def stamp_files(names: Iterable[str], digests: DigestCache) -> dict[str, Stamp]:
    signatures = {name: seen for name in names if (seen := signature(Path(name)))}
    stamps, budget = {}, MOST_DIGESTED_BYTES
    for name in sorted(signatures, key=lambda name: (signatures[name][0], name)):
        budget -= signatures[name][0]
        stamps[name] = Stamp(signature=signatures[name], sha256=digests.of(Path(name)) if budget >= 0 else None)
    return dict(sorted(stamps.items()))


def has_changed(name: str, stamp: Stamp, digests: DigestCache) -> bool:
    now = signature(Path(name))
    if now is None or now == stamp["signature"]:
        return now is None
    return not is_same(stamp, Stamp(signature=now, sha256=stamp["sha256"] and digests.of(Path(name))))


def is_same(one: Stamp, other: Stamp) -> bool:
    if one["sha256"] and other["sha256"]:
        return one["sha256"] == other["sha256"]
    (size, _, modified, _), (other_size, _, other_modified, _) = one["signature"], other["signature"]
    return (size, modified) == (other_size, other_modified)


def project_root() -> Path:
    """The repository that the project is in, or else the project's own folder."""
    top = repository_of(Path())
    is_part_of_it = top and git(Path(), "check-ignore", "--quiet", ".") is None
    return top if top and is_part_of_it else Path.cwd()


def name_of(file: Path, root: Path) -> str | None:
    """From the project's folder for what is under `root`, so that the folder can move. None if it cannot be stored."""
    name = os.path.relpath(file) if file.is_relative_to(root) else str(file)
    return name if name.isprintable() else None


def is_clutter(file: Path) -> bool:
    """What tools leave lying about, installed packages, and our own results."""
    return bool(_CLUTTER.fullmatch(file.name)) or _is_cluttered(file.parent)


def _is_cluttered(folder: Path) -> bool:
    return _is_below_clutter(os.path.abspath(folder), os.getcwd())  # noqa: PTH100, PTH109 (no links are followed)


@cache
def _is_below_clutter(folder: str, project: str) -> bool:
    """The folders that hold the project itself are never clutter, whatever their names."""
    path = Path(folder)
    if Path(project).is_relative_to(path):
        return False
    is_named_so = bool(_CLUTTER.fullmatch(path.name)) or path.name.endswith("-packages") or path == project / RESULTS
    return is_environment(folder) or is_named_so or _is_below_clutter(str(path.parent), project)


def working_tree() -> list[str]:
    """The project's files, without those that git ignores."""
    root = project_root()
    names = [*listed_files(root), *listed_files(root, "--others", "--exclude-standard")]
    listed = [root / name for name in names[:MOST_TREE_FILES]]
    # A folder in git's list is another repository.
    folders = list(filter(Path.is_dir, listed)) if listed else [root]
    files = islice(chain(listed, *map(files_in, folders)), MOST_TREE_FILES)
    return sorted({name for file in files if file.is_file() and not is_clutter(file) and (name := name_of(file, root))})


def files_in(top: Path) -> Iterator[Path]:
    """Those nearest the top first, so that a deep data set does not use up a limit."""
    folders = deque([top])
    while folders:
        parent, inner, names = next(os.walk(folders.popleft()), ("", [], []))
        folders += (f for name in sorted(inner) if not (f := Path(parent, name)).is_symlink() and not _is_cluttered(f))
        yield from (Path(parent, name) for name in sorted(names))
