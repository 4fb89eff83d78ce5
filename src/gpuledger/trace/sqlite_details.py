"""The small tables of a SQLite export: GPUs, versions, call stacks, device marks and nsys's own warnings."""

import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.privacy import public_arguments, public_text
from gpuledger.trace.database import Database
from gpuledger.trace.model import ID_MASK, ChildMark, Column, Frame, Note, Trace, column
from gpuledger.wording import code

MARK = 34
CHILD_MARK_PREFIX = "gpuledger.child/1 "
SYNTHETIC_KEY = "GPULEDGER_SYNTHETIC"
MOST_DIAGNOSTICS = 5
_LOST = re.compile(r"\b(lost|dropp(ed|ing)|overflow\w*|incomplete|discarded|truncated)\b", re.IGNORECASE)
_NOT_ABOUT_CUDA = re.compile(r"sampl|OS runtime|OpenGL|Vulkan|perf event|FTrace|ETW|schedul", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"CUDA.*(not supported|failed|error)|CUPTI.*(fail|error)", re.IGNORECASE)


def add_details(database: Database, trace: Trace) -> None:
    _separate_devices(database, trace)
    trace.gpu_names = {index: name for index, name in database.select("TARGET_INFO_GPU", "id", "name") if name}
    trace.callchains = _callchains(database)
    trace.facts = _facts(database)
    trace.notes += _diagnostics(database)


def _separate_devices(database: Database, trace: Trace) -> None:
    """Ranks that each see one GPU all call it device 0. Where that cannot be the GPU's own id, use the id."""
    rows = database.select("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")
    seen = {(pid, gpu) for pid, _, gpu in rows}
    moves = [(pid, ordinal, gpu) for pid, ordinal, gpu in rows if (pid, ordinal) not in seen and gpu is not None]
    if moves:
        pids, recorded = column(trace.operations, "process") & ID_MASK, column(trace.operations, "device")
        device = recorded.copy()
        for pid, ordinal, gpu in moves:
            device[(pids == pid) & (recorded == ordinal)] = gpu
        trace.operations["device"] = device


def _callchains(database: Database) -> dict[int, list[Frame]]:
    if not (database.has("CUDA_CALLCHAINS", "id", "symbol", "module", "stackDepth") and database.has("StringIds")):
        return {}
    chains: dict[int, list[Frame]] = {}
    for chain, symbol, module in database.rows(
        "SELECT c.id, s.value, m.value FROM CUDA_CALLCHAINS AS c LEFT JOIN StringIds AS s ON s.id = c.symbol "
        "LEFT JOIN StringIds AS m ON m.id = c.module ORDER BY c.id, c.stackDepth"
    ):
        chains.setdefault(chain, []).append(Frame(symbol or "", PurePosixPath(module or "").name))
    return chains


def _facts(database: Database) -> dict[str, Any]:
    export = dict(database.select("META_DATA_EXPORT", "name", "value"))
    export |= dict(database.select("EXPORT_META_DATA", "name", "value"))
    # The rest of this table is the author's environment.
    drivers = "name IN ('NvDriverVersion', 'CudaDriverVersion')"
    system = {
        key: str(value) for key, value in database.select("TARGET_INFO_SYSTEM_ENV", "name", "value", where=drivers)
    }
    started = [time for (time,) in database.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs") if time]
    cuda = int(system["CudaDriverVersion"]) if system.get("CudaDriverVersion", "").isdigit() else 0
    return {
        "synthetic": SYNTHETIC_KEY in export,
        "exported_by": export.get("EXPORT_PRODUCT_VERSION"),
        "captured_at": datetime.fromtimestamp(started[0] // 10**9, UTC).isoformat() if started else None,
        "driver": system.get("NvDriverVersion") if system.get("NvDriverVersion", "").strip("0") else None,
        "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
    }


def _diagnostics(database: Database) -> list[Note]:
    """Passes on what says that CUDA or NVTX data is missing.

    Nearly every capture also warns that events "might" be missing, or about tracers that we do not read.
    """
    lost: Counter[str] = Counter()
    examples, unsupported = {}, set()
    for severity, text in sorted(database.select("DIAGNOSTIC_EVENT", "severity", "text", where="text IS NOT NULL")):
        text = " ".join(public_arguments([re.sub(r"(?<![\w/])/[^\s'\"]+", "<path>", public_text(text))]))
        about_cuda = re.search("CUDA|CUPTI|NVTX", text) or not _NOT_ABOUT_CUDA.search(text)
        if _LOST.search(text) and about_cuda and not re.search(r"\b(lost|dropped)( events)?: 0\b", text):
            kind = re.sub(r"\d+", "N", text)
            lost[kind] += 1
            examples[kind] = text
        elif severity >= 2 and _UNSUPPORTED.search(text):
            unsupported.add(text)
    notes = [
        Note(
            "events_lost",
            f"nsys reported{f' {count} times' if count > 1 else ''}: {code(examples[kind], 300)} "
            "Counts and times may be too low. Capture a shorter window.",
        )
        for kind, count in lost.most_common(MOST_DIAGNOSTICS)
    ]
    return notes + [
        Note("nsys_diagnostic", f"nsys reported: {code(text, 300)}") for text in sorted(unsupported)[:MOST_DIAGNOSTICS]
    ]


def child_marks(events: dict[str, Column], name: Column, names: pa.ChunkedArray) -> list[ChildMark]:
    rows = np.flatnonzero(events["type"] == MARK)
    if not rows.size:
        return []
    texts, marks = names.take(name[rows]), []
    for index in np.flatnonzero(pc.starts_with(texts, CHILD_MARK_PREFIX).to_numpy(zero_copy_only=False)):
        try:
            child, parent, offset, duration = orjson.loads(texts[index].as_py().removeprefix(CHILD_MARK_PREFIX))
            time, thread = int(events["start"][rows[index]]), int(events["thread"][rows[index]])
            marks.append(ChildMark(time, thread, str(child), str(parent), int(offset), int(duration)))
        except (ValueError, TypeError):
            continue  # not written by our helper, so an ordinary mark
    return sorted(marks)
