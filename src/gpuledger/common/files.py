"""Reading text as people save it, and writes that never leave half a result."""

import codecs
import fcntl
import gzip
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import orjson

from gpuledger.common.errors import InputError

SCRATCH_PREFIX = ".partial-"
_GZIP_MAGIC = b"\x1f\x8b"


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


def open_unzipped(path: Path) -> io.BufferedIOBase:
    """Goes by the content: a browser can unzip a download and keep its name."""
    return gzip.open(path) if head_of(path, len(_GZIP_MAGIC)) == _GZIP_MAGIC else path.open("rb")


def read_json(path: Path) -> Any:
    try:
        return orjson.loads(read_text(path))
    except orjson.JSONDecodeError as error:
        if "memory" in error.msg:  # orjson has no other error for it
            raise MemoryError(f"while parsing {path}") from None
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


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{SCRATCH_PREFIX}{os.getpid()}-{path.name}")
    partial.touch(mode)
    partial.write_bytes(content)
    partial.replace(path)


def write_private_json(path: Path, document: object, mode: int = 0o666) -> None:
    """For records that are never published. They hold file names, which orjson refuses unless they are valid text."""

    def plain(value: Any) -> object:
        if hasattr(value, "model_dump"):  # a section of the config
            return value.model_dump(exclude_unset=True)
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return str(value) if isinstance(value, Path) else list(value)

    write_atomically(path, json.dumps(document, default=plain).encode(), mode)


def read_private_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Delete it, and run the pipeline again.") from None


def files_under(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def head_of(file: Path, size: int) -> bytes:
    """Nothing for what is not a readable file."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(size)
    return b""


def is_elf(file: Path) -> bool:
    """A compiled program, library or object."""
    return head_of(file, 4) == b"\x7fELF"


def absolute(path: Path | str) -> Path:
    """With `..` taken out, and links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def hold(lock: IO[str], kind: int = fcntl.LOCK_EX) -> None:
    """Lets go first: two jobs that each waited for the other to do so would wait for ever."""
    with suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(lock, fcntl.LOCK_UN)
        fcntl.flock(lock, kind)


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Its folder is ours alone, and git ignores it."""
    make_ignored_folder(file.parent)
    with file.open("a") as lock:
        hold(lock)
        yield


def ignore(folder: Path, *rules: str) -> None:
    """Makes git follow these rules in `folder`. They go last in its .gitignore, where no other rule can undo them."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / ".gitignore"
    if not file.exists() and "*" not in rules:
        rules = ("/.gitignore", *rules)
    text = file.read_bytes() if file.exists() else b""
    in_force = re.split(rb"(?m)^!.*", text)[-1].splitlines()
    if missing := [rule for rule in rules if rule.encode() not in in_force]:
        with file.open("a") as opened:
            opened.write("\n" * (not text.endswith(b"\n") and bool(text)) + "".join(f"{rule}\n" for rule in missing))


def make_ignored_folder(folder: Path) -> None:
    ignore(folder, "*")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder inside `parent`, so that files can move from it into place at once."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True) as scratch:
            make_ignored_folder(Path(scratch))  # a killed process leaves it behind, and it can hold a trace
            (folder := Path(scratch, "files")).mkdir()
            yield folder
    except OSError as error:
        raise InputError(
            f"{parent}: cannot write the results ({error.strerror or error}). "
            "Free some disk space or choose a writable folder; earlier results are untouched."
        ) from None


def remove_scratch_folders(parent: Path) -> None:
    """Those that a killed process left behind."""
    for scratch in parent.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(scratch, ignore_errors=True)
