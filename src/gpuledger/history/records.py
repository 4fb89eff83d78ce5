"""The records of commits, one file each. A file is never changed, and its name holds a digest of its content.

So two clones that record the same commit write different files, and git merges them without a conflict.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json, scratch_folder, write_json
from gpuledger.comparison.loop_times import is_part
from gpuledger.comparison.scope_stats import AnalysedRun
from gpuledger.formats.history import HISTORY_VERSION, Record
from gpuledger.history.series import series_of

RECORDS, SHORT = "records", 12  # the digits of a commit in names and reports


def run_id(run: AnalysedRun) -> str:
    return data_digest([run.digest, run.analysis["provenance"]["profiled_wall_ns"]])[:SHORT]


def conditions_of(run: AnalysedRun) -> dict[str, str]:
    """What can change times and is no commit's doing."""
    made = run.analysis["provenance"]
    found = {
        "GPU": ", ".join(sorted({gpu["name"] for gpu in made["gpus"]})),
        "driver": made["driver"],
        "nsys": made["nsys_version"],
        "PyTorch": made.get("torch_version"),
        "gpuledger": made["gpuledger_version"],
    }
    return {name: value for name, value in found.items() if value}


def new_records(
    commit: str, machine: str, settings: str, runs: Sequence[AnalysedRun], failure: str | None
) -> list[Record]:
    """One; or several, where a cluster ran the commit on different GPUs."""
    alike: dict[str, list[AnalysedRun]] = {}
    for run in runs:
        alike.setdefault(data_digest(conditions_of(run)), []).append(run)
    return [
        Record(
            history_version=1,
            commit=commit,
            machine=machine,
            settings=settings,
            recorded_at=datetime.now(UTC).isoformat(timespec="seconds"),
            synthetic=any(run.analysis["provenance"]["synthetic"] for run in own),
            conditions=conditions_of(own[0]) if own else {},
            pipelines=sorted({run.analysis["provenance"].get("pipeline_id", "") for run in own}),
            run_ids=list(map(run_id, own)),
            loop=own[0].loop_shape if own else None,
            failure=failure,
            series=list(series_of(own).values()) if own else [],
        )
        for own in list(alike.values()) or [[]]
    ]


def write_record(folder: Path, record: Record) -> None:
    name = f"{record['commit'][:SHORT]}.{record['machine']}.{data_digest(record)[:8]}.json"
    with scratch_folder(folder / RECORDS) as scratch:
        write_json(scratch / name, record)
        (scratch / name).replace(folder / RECORDS / name)


def read_records(folder: Path, commits: Collection[str]) -> Iterator[Record]:
    short = {commit[:SHORT] for commit in commits}
    for file in sorted((folder / RECORDS).glob("*.json")):
        if file.name[:SHORT] in short and (record := read_record(file))["commit"] in commits:
            yield record


@cache
def _validator() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def read_record(file: Path) -> Record:
    remedy = "Restore it from git, or delete it to have that commit captured again."
    try:
        stored: Any = read_json(file)
    except InputError:
        raise InputError(f"{file}: is not valid JSON. {remedy}") from None
    if (
        isinstance(stored, dict)
        and isinstance(version := stored.get("history_version"), int)
        and version > HISTORY_VERSION
    ):
        raise InputError(
            f"{file}: has version {version}, but this gpuledger reads up to {HISTORY_VERSION}. Upgrade it."
        )
    try:
        record = _validator().validate_python(stored, strict=True)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "the top level"
        raise InputError(
            f"{file}: is not a valid record of a commit ({place}: {error.errors()[0]['msg']}). {remedy}"
        ) from None
    is_whole = all(
        len(one["runs"]) == len(record["run_ids"]) and min(one["runs"], default=-1) >= 0 for one in record["series"]
    )
    parts = (one["name"] for one in record["series"] if one["metric"] != "kernel_time" and one["name"] is not None)
    is_named_right = all(map(is_part, parts)) and re.fullmatch(r"[\w.-]+", record["machine"])
    if not (is_whole and is_named_right) or bool(record["failure"]) == bool(record["series"]):
        raise InputError(f"{file}: was edited, since its names or figures do not fit its runs. {remedy}")
    return record
