"""Lists the files under some paths, and stamps them so that a later run can tell whether they have changed."""

import os
import re
import stat
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.capture.injected.gpuledger_redirect import LIBRARY_FOLDERS, is_environment
from gpuledger.common.digests import DigestCache, Signature, signature_of
from gpuledger.common.errors import InputError
from gpuledger.common.files import SCRATCH_PREFIX, read_json
from gpuledger.common.locations import RESULTS
from gpuledger.formats.filenames import PAGE, RECORD
from gpuledger.formats.manifest import Stamp

MOST_FILES = 100_000
LARGE_FOLDER = 1_000  # with more data files than this, they count as one, under the folder's name and a slash
# Beyond these, the largest files go by size and times: reading a data set again would take longer than the capture.
MOST_DIGESTED_BYTES, MOST_DIGESTED_FILES = 128 << 20, 20_000
PROSE = (".md", ".rst")
SETTINGS = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg")
_CODE = (
    *(".py", ".pyx", ".pxd", ".sh", ".jl", ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inl"),
    *(".f", ".f90", ".cuf", ".rs", ".go", ".cmake", ".mk", "makefile", "cmakelists.txt"),
)
# Git's and Snakemake's folders, what Python derives from sources, and editors' swap files.
_NEVER_READ = re.compile(rf"\.git|\.snakemake|__pycache__|\..*\.sw[a-p]|\.#.*|{re.escape(SCRATCH_PREFIX)}.*")


class Listing(NamedTuple):
    files: dict[str, Signature]
    libraries: set[str]  # folders of installed packages that were met, and not entered


class _Folder(NamedTuple):
    name: str
    is_in_results: bool
    has_prose: bool


def is_code(name: str) -> bool:
    return name.lower().endswith(_CODE)


def name_of(path: Path, root: Path) -> str:
    """A relative name for a path under `root`, so that the project can move. Any other stays absolute."""
    return os.path.relpath(path) if path.is_relative_to(root) else str(path)


def libraries_of(environment: Path) -> list[Path]:
    return [*environment.glob("lib/python*/site-packages"), *environment.glob("conda-meta")]


def list_files(places: Collection[str], left_out: Collection[str]) -> Listing:
    """Links are followed. Prose counts if it is among `places`, or under one that ends in a slash.

    It stops past MOST_FILES.
    """
    listing, ours = Listing({}, set()), set[str]()
    whole = {(status.st_dev, status.st_ino) for name in places if name.endswith("/") and (status := _status(name))}
    seen = {(status.st_dev, status.st_ino) for name in left_out if (status := _status(name))}
    for place in sorted(places, key=lambda place: (len(os.path.realpath(place)), place)):
        if status := _status(place):
            if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) not in seen:
                listing.files[place] = signature_of(status)
            folders = [(_Folder(place.rstrip("/"), False, False), status)] * stat.S_ISDIR(status.st_mode)
            while folders and len(listing.files) <= MOST_FILES:
                folder, status = folders.pop()
                if (status.st_dev, status.st_ino) not in seen:
                    seen.add((status.st_dev, status.st_ino))
                    has_prose = folder.has_prose or (status.st_dev, status.st_ino) in whole
                    folders += _list_folder(folder._replace(has_prose=has_prose), seen, ours, listing)
    return listing


def _list_folder(
    entered: _Folder, skipped: Collection[tuple[int, int]], ours: set[str], listing: Listing
) -> Iterator[tuple[_Folder, os.stat_result]]:
    """Adds its files to `listing`, and gpuledger's own to `ours`. Gives the folders to enter."""
    folder, is_in_results, has_prose = entered
    try:
        names = sorted(os.listdir(folder), reverse=True)  # noqa: PTH208 (Path objects would take most of the time)
    except OSError:
        return
    prefix = "" if folder == "." else f"{folder}/"
    ours.update(prefix + name for name in (_written_by_us(folder) if RECORD in names else ()))
    data: dict[str, Signature] = {}
    is_in_results |= RECORD in names and Path(folder).name == RESULTS.name
    for name in names:
        is_ours = prefix + name in ours or (is_in_results and name == "raw")
        status = None if is_ours or _NEVER_READ.fullmatch(name) else _status(prefix + name)
        if not status or (status.st_dev, status.st_ino) in skipped:
            continue
        if stat.S_ISREG(status.st_mode) and (has_prose or not name.endswith(PROSE)):
            (listing.files if is_code(name) else data)[prefix + name] = signature_of(status)
        elif stat.S_ISDIR(status.st_mode) and name in LIBRARY_FOLDERS:
            listing.libraries.add(prefix + name)
        elif stat.S_ISDIR(status.st_mode) and is_environment(prefix + name):
            listing.libraries.update(map(str, libraries_of(Path(prefix + name))))
        elif stat.S_ISDIR(status.st_mode):
            yield _Folder(prefix + name, is_in_results, has_prose), status
    if len(data) > LARGE_FOLDER:
        data = {f"{folder}/": [len(data), 0, zlib.crc32(ascii(data).encode()), 0]}
    listing.files.update(data)


def _written_by_us(folder: str) -> set[str]:
    """The files of a folder that holds a result, as after `gpuledger analyze --out`."""
    with suppress(InputError, LookupError, TypeError, AttributeError):
        return {*read_json(Path(folder, RECORD))["files"], RECORD, ".gitignore", PAGE, "view/.gitignore"}
    return set()


def _status(name: str) -> os.stat_result | None:
    try:
        return os.stat(name)  # noqa: PTH116
    except (OSError, ValueError):
        return None


def stamp_files(files: Mapping[str, Signature], digests: DigestCache) -> dict[str, Stamp]:
    """Code comes first in line for a digest, and then the smallest files."""
    stamps, budget = dict[str, Stamp](), MOST_DIGESTED_BYTES
    for name in sorted(files, key=lambda name: (not is_code(name), files[name][0], name)):
        budget -= files[name][0]
        is_digested = budget >= 0 and len(stamps) < MOST_DIGESTED_FILES
        stamps[name] = Stamp(signature=files[name], sha256=digests.of(Path(name)) if is_digested else None)
    return stamps


def is_untouched(then: Signature | None, now: Signature | None) -> bool:
    """Compares a file's size and times. Its inode is left out, since some file systems make that up anew."""
    return then == now if then is None or now is None else (then[0], *then[2:]) == (now[0], *now[2:])


def is_unchanged(name: str, stamp: Stamp | None, now: Signature | None, digests: DigestCache) -> bool:
    """Compares a file's times, and then its content if it has a digest. None stands for a missing file."""
    if is_untouched(stamp and stamp["signature"], now):
        return True
    is_comparable = stamp and now and stamp["sha256"] and stamp["signature"][0] == now[0]
    return bool(stamp and is_comparable and stamp["sha256"] == digests.of(Path(name)))
