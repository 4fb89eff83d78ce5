"""The small tables of a SQLite export: GPUs, versions, call stacks and nsys's own warnings."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath

from gpuledger.common.formatting import code
from gpuledger.common.privacy import public_arguments, public_text
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.building import DeviceKey, ProcessKey
from gpuledger.trace.model import Capabilities, Source, StackFrames
from gpuledger.trace.sqlite.database import Database
from gpuledger.trace.sqlite.ids import host_of

SYNTHETIC_KEY = "GPULEDGER_SYNTHETIC"
MOST_DIAGNOSTICS = 5
_LOST = re.compile(r"\b(lost|dropp(ed|ing)|overflow\w*|incomplete|discarded|truncated)\b", re.IGNORECASE)
_NOT_ABOUT_CUDA = re.compile(r"sampl|OS runtime|OpenGL|Vulkan|perf event|FTrace|ETW|schedul", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"CUDA.*(not supported|failed|error)|CUPTI.*(fail|error)", re.IGNORECASE)


def devices_used(database: Database, processes: Sequence[ProcessKey], numbers: Sequence[int]) -> list[DeviceKey]:
    """The GPU that each process means by the device number beside it.

    Ranks that each see one GPU all call it device 0. Where that cannot be the GPU's own id, use the id.
    """
    rows = database.select("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")
    seen = {(pid, gpu) for pid, _, gpu in rows}
    moved = {(pid, ordinal): gpu for pid, ordinal, gpu in rows if (pid, ordinal) not in seen and gpu is not None}
    # An operation that names no process must not make a second machine.
    first_host = min((process.host for process in processes if any(process)), default=0)
    return [
        DeviceKey(process.host if any(process) else first_host, moved.get((process.pid, number), number))
        for process, number in zip(processes, numbers, strict=True)
    ]


def gpu_namer(database: Database) -> Callable[[DeviceKey], str]:
    by_number = {number: name for number, name in database.select("TARGET_INFO_GPU", "id", "name") if name}
    rows = database.select("TARGET_INFO_GPU", "vmId", "id", "name", where="typeof(vmId) = 'integer'")
    by_host = {DeviceKey(host_of(machine), number): name for machine, number, name in rows}
    return lambda device: str(by_host.get(device) or by_number.get(device.number, ""))


def read_stack_frames(database: Database) -> StackFrames:
    if not (database.has("CUDA_CALLCHAINS", "id", "symbol", "module", "stackDepth") and database.has("StringIds")):
        return StackFrames.from_rows()
    rows = database.rows(
        "SELECT c.id, s.value, m.value FROM CUDA_CALLCHAINS AS c LEFT JOIN StringIds AS s ON s.id = c.symbol "
        "LEFT JOIN StringIds AS m ON m.id = c.module WHERE typeof(c.id) = 'integer' ORDER BY c.id, c.stackDepth"
    )
    files = {module: PurePosixPath(module or "").name for module in {module for _, _, module in rows}}
    return StackFrames.from_rows([(stack, symbol or "", files[module]) for stack, symbol, module in rows])


def read_source(database: Database, warnings: list[ResultWarning]) -> Source:
    export = dict(database.select("META_DATA_EXPORT", "name", "value"))
    export |= dict(database.select("EXPORT_META_DATA", "name", "value"))
    # The rest of this table is the author's environment.
    drivers = "name IN ('NvDriverVersion', 'CudaDriverVersion')"
    system = {
        key: str(value) for key, value in database.select("TARGET_INFO_SYSTEM_ENV", "name", "value", where=drivers)
    }
    started = [time for (time,) in database.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs") if time]
    cuda = int(system["CudaDriverVersion"]) if system.get("CudaDriverVersion", "").isdigit() else 0
    return Source(
        capabilities=Capabilities(operations=True, calls=True, every_range=True),
        warnings=[*warnings, *_diagnostics(database)],
        synthetic=SYNTHETIC_KEY in export,
        exported_by=export.get("EXPORT_PRODUCT_VERSION"),
        captured_at=datetime.fromtimestamp(started[0] // 10**9, UTC).isoformat() if started else None,
        driver=system.get("NvDriverVersion") if system.get("NvDriverVersion", "").strip("0") else None,
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
    )


def _diagnostics(database: Database) -> list[ResultWarning]:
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
    warnings = [
        ResultWarning(
            code="events_lost",
            message=f"nsys reported{f' {count} times' if count > 1 else ''}: {code(examples[kind], 300)} "
            "Counts and times may be too low. Capture a shorter window.",
        )
        for kind, count in lost.most_common(MOST_DIAGNOSTICS)
    ]
    return warnings + [
        ResultWarning(code="nsys_diagnostic", message=f"nsys reported: {code(text, 300)}")
        for text in sorted(unsupported)[:MOST_DIAGNOSTICS]
    ]
