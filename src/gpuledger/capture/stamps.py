"""Stamps say later whether files have changed: those that a capture used, or the whole working tree."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from gpuledger.capture.git import git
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
    top = git(Path(), "rev-parse", "--show-toplevel")
    is_part_of_it = top and git(Path(), "check-ignore", "--quiet", ".") is None
    return Path(top.rstrip("\n")) if top and is_part_of_it else Path.cwd()


def name_of(file: Path, root: Path) -> str | None:
    """From the project's folder for what is under `root`, so that the folder can move. None if it cannot be stored."""
    name = os.path.relpath(file) if file.is_relative_to(root) else str(file)
    return name if name.isprintable() else None


def is_clutter(file: Path) -> bool:
    """What tools leave lying about, installed packages, and our own results."""
    whole = Path(os.path.abspath(file))  # noqa: PTH100 (resolving would follow links out of the project)
    own_parts = whole.parts[len(Path(os.path.commonpath([whole, Path.cwd()])).parts) :]
    if whole.is_relative_to(RESULTS.absolute()) or any(map(_CLUTTER.fullmatch, own_parts)):
        return True
    return any(part.endswith("-packages") for part in own_parts) or any(
        map(_is_environment, whole.parents[: max(len(own_parts) - 1, 0)])
    )


@cache
def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")  # noqa: PTH110 (never raises)


def working_tree() -> list[str]:
    """The project's files, without those that git ignores."""
    root = project_root()
    for folder in dict.fromkeys([root, Path.cwd()]):
        listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        found = (folder / name for name in listed.split("\0") if name) if listed else files_in(folder)
        if len(files := list(islice(found, MOST_TREE_FILES))) < MOST_TREE_FILES:
            break
    files += [file for submodule in filter(Path.is_dir, files) for file in islice(files_in(submodule), MOST_TREE_FILES)]
    return sorted({name for file in files if file.is_file() and not is_clutter(file) and (name := name_of(file, root))})


def files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_clutter(Path(parent, name, "file")))
        yield from (Path(parent, name) for name in sorted(names))
