"""Opens the analysis.json files that users have kept."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

import msgspec

from gpuledger.common.errors import InputError
from gpuledger.common.files import head_of, read_json
from gpuledger.formats.analysis import SCHEMA_VERSION, Analysis
from gpuledger.formats.completeness import incomplete_in_analysis, incomplete_in_comparison
from gpuledger.formats.filenames import ANALYSIS, COMPARISON
from gpuledger.formats.migration import migrate_analysis
from gpuledger.formats.recorded import has_digest, recorded_digests


class Needs(NamedTuple):
    """What a reader of a large result can do without. A file that was edited is read whole all the same."""

    of_scopes: Any = Any  # the shape to cut each scope to
    skipped: Collection[str] = ()  # keys at the top


def _only(*keys: str, **shapes: Any) -> Any:
    return TypedDict("Only", dict.fromkeys(keys, Any) | shapes, total=False)  # type: ignore[operator]


EVERYTHING = Needs()
TO_COMPARE = Needs(
    _only(
        *("path", "instances", "host_ns", "gpu_projection", "total", "per_iteration", "settled", "in_iterations"),
        *("transfers", "communication"),
        host=_only("sync_ns", "blocking_copy_ns"),
    ),
    ("critical_path",),
)
NO_ROWS = Needs(None, ("critical_path", "elapsed", "iterations", "kernels"))


@cache
def _validator(shape: type) -> Any:
    from pydantic import TypeAdapter  # here, since it takes a fifth of a second and `show` does without

    return TypeAdapter(shape)


def analysis_path(path: Path) -> Path:
    return path / ANALYSIS if path.is_dir() else path


def load_analysis(path: Path, needs: Needs = EVERYTHING) -> Analysis:
    """`path` is an analysis.json or its folder."""
    file = analysis_path(path)
    data, is_whole = read_result(file, needs)
    if not is_whole or file.name != ANALYSIS:
        check_result(file, data, Analysis)
    return cast(Analysis, data)


def read_result(file: Path, needs: Needs = EVERYTHING) -> tuple[Any, bool]:
    """An analysis.json or a comparison.json, with only its version checked; and whether it is as it was written.

    Validating a large file takes longer than answering from it, and one that is as it was written needs none.
    """
    if file.suffix in (".sqlite", ".nsys-rep", ".qdrep", ".csv", ".gz") or b'"traceEvents"' in head_of(file, 1 << 14):
        raise InputError(
            f"{file}: is a trace. Run `gpuledger analyze` on it first, and pass the folder that it writes."
        )
    is_whole = file.name in (ANALYSIS, COMPARISON) and is_as_written(file)
    data = read_own_result(file, needs) if is_whole else read_json(file)
    version = data.get("schema_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(
            f"{file}: has schema version {version}, but this gpuledger reads up to {SCHEMA_VERSION}. Upgrade it."
        )
    return data, is_whole


def read_own_result(file: Path, needs: Needs = EVERYTHING) -> Any:
    """For a file as `write_json` left it. Most of a large one is its scopes, so those are read a line at a time."""
    decode = msgspec.json.Decoder(needs.of_scopes or msgspec.Raw).decode
    with file.open("rb") as lines:
        text = b"".join(takewhile(b'  "scopes": [\n'.__ne__, lines))
        rows = takewhile(b"  ],\n".__ne__, lines)
        scopes = [decode(row.rstrip(b",\n")) for row in rows if needs.of_scopes]
        if rest := lines.read():
            text = b'%b"scopes": [],%b' % (text, rest)
    parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    result = {key: msgspec.json.decode(part) for key, part in parts.items() if key not in needs.skipped}
    return result | {"scopes": scopes} if scopes else result


def check_result(file: Path, data: Any, shape: type) -> None:
    """Refuses one that lacks keys or rows."""
    from pydantic import ValidationError

    what, remedy = ("an analysis", "Analyse the trace") if shape is Analysis else ("a comparison", "Compare")
    try:
        _validator(shape).validate_python(data, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top level"
        raise InputError(
            f"{file}: is not {what}.json as gpuledger writes it ({place}: {problem['msg']}). {remedy} again."
        ) from None
    if key := next((incomplete_in_analysis if shape is Analysis else incomplete_in_comparison)(data), None):
        raise InputError(f"{file}: was trimmed or edited, since the rows of its {key} do not add up. {remedy} again.")


def is_as_written(file: Path) -> bool:
    return has_digest(file, recorded_digests(file.parent).get(file))


@contextmanager
def blaming_edits(files: Iterable[Path]) -> Iterator[None]:
    """For a block that uses these results. No model says which optional keys go together, or what `settings` holds."""
    try:
        yield
    except (ArithmeticError, LookupError, StopIteration, TypeError, ValueError) as error:
        if edited := [str(file) for file in files if not is_as_written(file)]:
            raise InputError(
                f"{' or '.join(edited)}: lacks a part ({error!r}), so it seems to be trimmed or edited. "
                "Restore it, or make it again."
            ) from None
        raise


def load_runs(path: Path) -> list[Analysis]:
    """The analysis at `path`, and its repeats if the pipeline captured any. They may be cut as TO_COMPARE says."""
    file = analysis_path(path)
    first = load_analysis(file, TO_COMPARE)
    others = [file.parent / run["analysis"] for run in first["runs"][1:]]
    for other in others:
        if not other.is_file():
            raise InputError(f"{file}: lists the repeat {other}, which is missing. Copy the target's whole folder.")
    return list(map(migrate_analysis, (first, *(load_analysis(other, TO_COMPARE) for other in others))))
