"""Parses a trace a few megabytes at a time, so that memory does not depend on the size of its text.

The file is cut between two events, and each piece is closed and reopened as a document of its own:

    {"deviceProperties": [...], "traceEvents": [ {event}, {event} ]}
                                {"traceEvents": [ {event}, {event} ]}
                                {"traceEvents": [ {event}, {event} ], "baseTimeNanoseconds": ...}
"""

import codecs
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from gpuledger.common.errors import InputError
from gpuledger.common.files import open_unzipped
from gpuledger.trace.kineto.repair import repaired

PIECE_BYTES, MOST_BYTES_AN_EVENT = 1 << 21, 1 << 27
_OPENING, _CLOSING = b'{"traceEvents":[', b"]}"
# Only an event has the key `ph`. The lists beside `traceEvents` hold objects too.
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:[^{}]|\{[^{}]*+\}){0,9999}?(?<=")ph"\s*:)')


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: msgspec.Raw = msgspec.Raw(b"null")  # a float would round a time since 1970 to 250 ns
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")  # one key has different types in different categories


class Gpu(msgspec.Struct, rename="camel"):
    id: int | None = None
    name: str | None = None
    num_sms: int | None = None
    compute_major: int | None = None
    compute_minor: int | None = None


class Distributed(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class Lines(msgspec.Struct):
    """Both are by the name of a frame."""

    calls: dict[str, list[Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]]]  # when the calls from that line began
    renamed: dict[str, str]


class Piece(msgspec.Struct):
    """The top-level keys that we know. Any other can hold a secret, and is skipped unread."""

    events: list[Event] = msgspec.field(default_factory=list, name="traceEvents")
    schema: int | None = msgspec.field(default=None, name="schemaVersion")
    base_ns: int | None = msgspec.field(default=None, name="baseTimeNanoseconds")
    gpus: list[Gpu] | None = msgspec.field(default=None, name="deviceProperties")
    distributed: Distributed | None = msgspec.field(default=None, name="distributedInfo")
    host_name: str | None = None
    cuda_driver_version: int | None = None
    # Of our own capture: how many whole steps it has, torch's version, and the lines of calls.
    gpuledger_keys_version: int | None = None
    gpuledger_steps: int | None = None
    gpuledger_torch: str | None = None
    gpuledger_model: str | None = None  # the class whose calls mark the steps
    gpuledger_lines: Lines | None = None


_PIECE = msgspec.json.Decoder(Piece, strict=False)
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


def read_pieces(path: Path) -> Iterator[Piece]:
    try:
        with open_unzipped(path) as file:
            text = file.read(PIECE_BYTES).removeprefix(codecs.BOM_UTF8)
            while more := file.read(max(PIECE_BYTES, len(text))):
                searched, text = len(text), text + more
                if cut := _BETWEEN_EVENTS.search(text, searched):
                    piece, text = _cut_at(text, cut)
                    yield from _parsed(piece, path)
                elif len(text) > MOST_BYTES_AN_EVENT:
                    raise InputError(f"{path}: has over 128 MB without a new event, so it is not a PyTorch trace.")
            yield from _parsed(text, path)
    except EOFError:
        raise _cut_short(path) from None
    except (OSError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}). Copy it again, or record it again.") from None


def _cut_at(text: bytes, cut: re.Match[bytes]) -> tuple[bytes, bytes]:
    return text[: cut.start() + 1] + _CLOSING, _OPENING + text[cut.end() :]


def _parsed(text: bytes, path: Path) -> Iterator[Piece]:
    """A piece that is invalid is halved until the faulty event stands alone."""
    try:
        yield _PIECE.decode(text)
    except _NOT_JSON:
        if cut := _BETWEEN_EVENTS.search(text, len(text) // 2) or _BETWEEN_EVENTS.search(text):
            for half in _cut_at(text, cut):
                yield from _parsed(half, path)
        else:
            yield _parsed_after_repair(text, path)


def _parsed_after_repair(text: bytes, path: Path) -> Piece:
    # The parser's messages quote no values, so they cannot leak one.
    try:
        return _PIECE.decode(repaired(text))
    except msgspec.ValidationError as error:
        raise not_torchs(path, str(error).partition(" - at ")[0]) from None
    except _NOT_JSON as error:
        if "truncated" in str(error) or not text.rstrip().endswith(b"}"):
            raise _cut_short(path) from None
        cause = str(error).partition(" (byte")[0]
        raise InputError(f"{path}: is damaged ({cause}). Copy it again, or record it again.") from None


def _cut_short(path: Path) -> InputError:
    return InputError(
        f"{path}: is cut short. The program was stopped while it wrote the trace, the disk was full, or the copy is "
        "incomplete. Copy it again, or record it again."
    )


def not_torchs(path: Path, why: str) -> InputError:
    return InputError(
        f"{path}: is a Chrome trace of another tool than the PyTorch profiler ({why}). Open it at ui.perfetto.dev. "
        "To record one that gpuledger reads, use `gpuledger profile`."
    )
