"""The packages that are installed for a Python, read from its folders with no need to run it."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json

OUR_NAME = "gpuledger"


class Distribution(NamedTuple):
    folder: Path  # its dist-info
    entries: set[str]  # what it put at the top of its library
    source: Path | None  # the folder that it was installed from
    is_editable: bool


class Packages(NamedTuple):
    digests: dict[str, str]  # by the path of each entry of a library
    ours: list[str]  # the entries that were left out


def distributions_in(library: Path) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for folder in sorted(library.glob("*.dist-info")):
        entries = {folder.name, *re.findall(r'(?m)^"?([^/,"\n]+)', _text(folder / "RECORD"))} - {"..", "__pycache__"}
        source, is_editable = None, False
        with suppress(InputError, LookupError, TypeError, AttributeError):
            origin = read_json(folder / "direct_url.json")
            is_editable = bool(origin["dir_info"].get("editable"))
            source = Path(unquote(urlsplit(origin["url"]).path)).resolve()
        found[canonicalize_name(folder.name.partition("-")[0])] = Distribution(folder, entries, source, is_editable)
    return found


def editable_sources(library: Path) -> list[Path]:
    installed = distributions_in(library).items()
    return [dist.source for name, dist in installed if dist.source and dist.is_editable and name != OUR_NAME]


def stamp_packages(libraries: Iterable[str], imported: Collection[str], since_ns: int | None = None) -> Packages:
    """A package that has changed after `since_ns` gets a digest that matches no other."""
    packages = Packages({}, [])
    for library in libraries:
        ours = _only_we_need(Path(library), imported)
        for entry in sorted(Path(library).glob("*")):
            if entry.name in ours:
                packages.ours.append(str(entry))
            elif entry.name != "__pycache__":
                files = sorted(_sizes_and_times(str(entry), ""))
                is_new = since_ns is not None and any(time > since_ns for _, _, time in files)
                packages.digests[str(entry)] = "" if is_new else data_digest(ascii(files))[:16]
    return packages


def _only_we_need(library: Path, imported: Collection[str]) -> set[str]:
    """gpuledger's entries, and those of what it needs, unless another package does too or the workload imported it."""
    if not any(library.glob(f"{OUR_NAME}-*.dist-info")):
        return set()
    installed = distributions_in(library)
    needed = with_requirements([OUR_NAME], installed)
    used = (name for name, dist in installed.items() if name not in needed or not dist.entries.isdisjoint(imported))
    theirs = with_requirements(
        set(used) - {OUR_NAME}, {name: dist for name, dist in installed.items() if name != OUR_NAME}
    )
    return {entry for name in needed - theirs for entry in installed[name].entries}.difference(
        *(installed[name].entries for name in theirs)
    )


def with_requirements(names: Iterable[str], installed: Mapping[str, Distribution]) -> set[str]:
    wanted, seen = [(name, "") for name in names], set[tuple[str, str]]()
    while wanted:
        name, extra = wanted.pop()
        if name in installed and (name, extra) not in seen:
            seen.add((name, extra))
            for line in re.findall(r"(?m)^Requires-Dist: (.*)", _text(installed[name].folder / "METADATA")):
                with suppress(InvalidRequirement):
                    requirement = Requirement(line) if extra or not re.search(r"\bextra ?==", line) else None
                    if requirement and (not requirement.marker or requirement.marker.evaluate({"extra": extra})):
                        wanted += [(canonicalize_name(requirement.name), wish) for wish in ("", *requirement.extras)]
    return {name for name, _ in seen}


def _sizes_and_times(path: str, name: str) -> Iterator[tuple[str, int, int]]:
    """Each file's size and modification time. Its change time moves whenever conda or uv link it anew."""
    with suppress(OSError):
        if os.path.isdir(path) and not (name and os.path.islink(path)):  # noqa: PTH112, PTH114 (for speed)
            for inner in os.listdir(path):  # noqa: PTH208
                yield from _sizes_and_times(f"{path}/{inner}", f"{name}/{inner}") if inner != "__pycache__" else ()
        else:
            status = os.stat(path)  # noqa: PTH116
            yield name, status.st_size, status.st_mtime_ns


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
