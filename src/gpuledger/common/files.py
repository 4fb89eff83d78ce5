"""Reading text as people save it, and writes that never leave half a result."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from gpuledger.common.errors import InputError

SCRATCH_PREFIX = ".partial-"


def read_text(path: Path) -> str:
    """Text with Unix line ends, whatever BOM, encoding and line ends an editor gave it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        text = _decode(data.removeprefix(codecs.BOM_UTF8))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        # One damaged byte in a UTF-8 file must not turn its other characters into Windows-1252.
        has_valid_utf8 = not data.decode(errors="ignore").isascii()
        return data.decode("utf-8" if has_valid_utf8 else "cp1252", errors="replace")


def read_json(path: Path) -> Any:
    try:
        return orjson.loads(read_text(path))
    except orjson.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON ({error}). Generate the file again.") from None


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """One line a record, so that a diff or a grep shows whole scopes and kernels."""
    with path.open("wb") as file:
        for position, (key, value) in enumerate(document.items()):
            file.write((b",\n  " if position else b"{\n  ") + orjson.dumps(key) + b": ")
            if isinstance(value, list) and value:
                file.writelines((b",\n    " if n else b"[\n    ") + orjson.dumps(row) for n, row in enumerate(value))
                file.write(b"\n  ]")
            else:
                file.write(orjson.dumps(value, option=orjson.OPT_INDENT_2).replace(b"\n", b"\n  "))
        file.write(b"\n}\n")


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{SCRATCH_PREFIX}{os.getpid()}-{path.name}")
    partial.write_bytes(content)
    partial.replace(path)


def files_under(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def make_ignored_folder(folder: Path) -> None:
    """It ignores itself, whatever became of the project's own rules."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder inside `parent`, so that files can move from it into place at once."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InputError(
            f"{parent}: cannot write the results ({error.strerror or error}). "
            "Free some disk space or choose a writable folder; earlier results are untouched."
        ) from None


def remove_scratch_folders(parent: Path) -> None:
    """Those that a killed process left behind."""
    for scratch in parent.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(scratch, ignore_errors=True)
