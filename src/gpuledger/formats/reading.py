"""Opens the analysis.json files that users have kept."""

from functools import cache
from pathlib import Path
from typing import cast

from pydantic import TypeAdapter, ValidationError

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.analysis import SCHEMA_VERSION, Analysis
from gpuledger.formats.filenames import ANALYSIS


@cache
def _validator() -> TypeAdapter[Analysis]:
    return TypeAdapter(Analysis)


def analysis_path(path: Path) -> Path:
    return path / ANALYSIS if path.is_dir() else path


def load_analysis(path: Path) -> Analysis:
    """`path` is an analysis.json or its folder."""
    file = analysis_path(path)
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
    try:
        _validator().validate_python(data, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top level"
        raise InputError(
            f"{file}: is not an analysis.json as gpuledger writes it ({place}: {problem['msg']}). "
            "Analyse the trace again."
        ) from None
    return cast(Analysis, data)


def load_runs(path: Path) -> list[Analysis]:
    """The analysis at `path`, and its repeats if the pipeline captured any."""
    file = analysis_path(path)
    first = load_analysis(file)
    others = [file.parent / run["analysis"] for run in first["runs"][1:]]
    for other in others:
        if not other.is_file():
            raise InputError(f"{file}: lists the repeat {other}, which is missing. Copy the target's whole folder.")
    return [first, *map(load_analysis, others)]
