"""Opens the analysis.json files that users have kept."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from gpuledger.common.errors import InputError
from gpuledger.common.files import head_of, read_json
from gpuledger.formats.analysis import SCHEMA_VERSION, Analysis
from gpuledger.formats.completeness import incomplete_in_analysis, incomplete_in_comparison
from gpuledger.formats.filenames import ANALYSIS
from gpuledger.formats.migration import migrate_analysis
from gpuledger.formats.recorded import has_digest, recorded_digests


@cache
def _validator(shape: type) -> Any:
    from pydantic import TypeAdapter  # here, since it takes a fifth of a second and `show` does without

    return TypeAdapter(shape)


def analysis_path(path: Path) -> Path:
    return path / ANALYSIS if path.is_dir() else path


def load_analysis(path: Path) -> Analysis:
    """`path` is an analysis.json or its folder."""
    file = analysis_path(path)
    data = read_result(file)
    check_result(file, data, Analysis)
    return cast(Analysis, data)


def read_result(file: Path) -> Any:
    """An analysis.json or a comparison.json, with only its version checked."""
    if file.suffix in (".sqlite", ".nsys-rep", ".qdrep", ".csv", ".gz") or b'"traceEvents"' in head_of(file, 1 << 14):
        raise InputError(
            f"{file}: is a trace. Run `gpuledger analyze` on it first, and pass the folder that it writes."
        )
    data = read_json(file)
    version = data.get("schema_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(
            f"{file}: has schema version {version}, but this gpuledger reads up to {SCHEMA_VERSION}. Upgrade it."
        )
    return data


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
    """The analysis at `path`, and its repeats if the pipeline captured any."""
    file = analysis_path(path)
    first = load_analysis(file)
    others = [file.parent / run["analysis"] for run in first["runs"][1:]]
    for other in others:
        if not other.is_file():
            raise InputError(f"{file}: lists the repeat {other}, which is missing. Copy the target's whole folder.")
    return list(map(migrate_analysis, (first, *map(load_analysis, others))))
