"""Reading text as people save it, digests, and writes that never leave half a result."""

import codecs
import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from gpuledger.errors import InputError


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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def data_digest(data: object) -> str:
    return hashlib.sha256(orjson.dumps(data, option=orjson.OPT_SORT_KEYS)).hexdigest()


@contextmanager
def staged(folder: Path, replacing: tuple[str, ...] = ()) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only once all of them are written.

    Files named in `replacing` belong to the earlier result, and go even if nothing takes their place.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
        try:
            yield scratch
            written = sorted(file.relative_to(scratch) for file in scratch.rglob("*") if file.is_file())
            for name in written:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(folder / name)
            for name in set(map(Path, replacing)).difference(written):
                (folder / name).unlink(missing_ok=True)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the results ({error.strerror or error}). "
            "Free some disk space or choose a writable folder; earlier results are untouched."
        ) from None
