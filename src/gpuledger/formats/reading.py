"""Opens the analysis.json files that users have kept."""

from functools import cache
from pathlib import Path
from typing import Any, cast

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.analysis import SCHEMA_VERSION, Analysis
from gpuledger.formats.filenames import ANALYSIS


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
    check_shape(file, data, Analysis)
    return cast(Analysis, data)


def read_result(file: Path) -> Any:
    """An analysis.json or a comparison.json, with only its version checked."""
    if file.suffix in (".sqlite", ".nsys-rep", ".qdrep", ".csv"):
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


def check_shape(file: Path, data: object, shape: type) -> None:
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


def load_runs(path: Path) -> list[Analysis]:
    """The analysis at `path`, and its repeats if the pipeline captured any."""
    file = analysis_path(path)
    first = load_analysis(file)
    others = [file.parent / run["analysis"] for run in first["runs"][1:]]
    for other in others:
        if not other.is_file():
            raise InputError(f"{file}: lists the repeat {other}, which is missing. Copy the target's whole folder.")
    return [first, *map(load_analysis, others)]
