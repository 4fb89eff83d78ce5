"""The small tables of a SQLite export: GPUs, versions and call stacks."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath

from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.building import DeviceKey, GpuModel, ProcessKey
from gpuledger.trace.model import Capabilities, Origin, Source, StackFrames
from gpuledger.trace.sqlite.database import Database
from gpuledger.trace.sqlite.ids import host_of

SYNTHETIC_KEY = "GPULEDGER_SYNTHETIC"


def devices_used(database: Database, processes: Sequence[ProcessKey], numbers: Sequence[int]) -> list[DeviceKey]:
    """The GPU that each process means by the number beside it: its own CUDA ordinal, which is 0 on every rank."""
    rows = database.select("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId", where="typeof(gpuId) = 'integer'")
    moved = {(pid, ordinal): gpu for pid, ordinal, gpu in rows}
    # Exports before schema 3.16.4 lack that table, and give each GPU's ordinal for the whole capture.
    ordinals = set(database.select("TARGET_INFO_GPU", "cuDevice", "id", where="typeof(id) = 'integer'"))
    usual = dict(ordinals) if len(dict(ordinals)) == len(ordinals) else {}
    # An operation that names no process must not make a second machine.
    first_host = min((process.host for process in processes if any(process)), default=0)
    return [
        DeviceKey(
            process.host if any(process) else first_host, moved.get((process.pid, number), usual.get(number, number))
        )
        for process, number in zip(processes, numbers, strict=True)
    ]


def gpu_models(database: Database) -> Callable[[DeviceKey], GpuModel]:
    by_number: dict[int, GpuModel] = {}
    by_host: dict[DeviceKey, GpuModel] = {}
    facts = ("vmId", "smCount", "computeMajor", "computeMinor", "asyncEngines")
    present = [name for name in facts if database.has("TARGET_INFO_GPU", name)]
    for number, name, *values in database.select("TARGET_INFO_GPU", "id", "name", *present):
        known = {fact: value for fact, value in zip(present, values, strict=True) if isinstance(value, int)}
        sms, major, minor, engines = (n if 0 <= (n := known.get(fact, 0)) < 1 << 16 else 0 for fact in facts[1:])
        if name:
            by_number[number] = GpuModel(str(name), sms, 10 * major + minor, engines)
            by_host |= {DeviceKey(host_of(known["vmId"]), number): by_number[number]} if "vmId" in known else {}
    return lambda device: by_host.get(device) or by_number.get(device.number, GpuModel())


def read_stack_frames(database: Database) -> StackFrames:
    if not (database.has("CUDA_CALLCHAINS", "id", "symbol", "module", "stackDepth") and database.has("StringIds")):
        return StackFrames.from_rows()
    rows = database.rows(
        "SELECT c.id, s.value, m.value FROM CUDA_CALLCHAINS AS c LEFT JOIN StringIds AS s ON s.id = c.symbol "
        "LEFT JOIN StringIds AS m ON m.id = c.module WHERE typeof(c.id) = 'integer' ORDER BY c.id, c.stackDepth"
    )
    files = {module: PurePosixPath(str(module or "")).name for module in {module for _, _, module in rows}}
    return StackFrames.from_rows([(stack, str(symbol or ""), files[module]) for stack, symbol, module in rows])


def _also_traced(database: Database) -> list[str]:
    """By the rows that are there, since many exports do not say what was asked for."""
    asked = {kind for (kind,) in database.select("META_DATA_CAPTURE", "value", where="name = 'CAPTURE_EVENT_TYPE'")}
    tables = {
        "OS calls": "OSRT_API",
        "GPU metrics": "GPU_METRICS",
        "CPU samples": "COMPOSITE_EVENTS",
        "call stacks": "CUDA_CALLCHAINS",
        "allocations": "CUDA_GPU_MEMORY_USAGE_EVENTS",
    }
    return [
        name
        for name, table in tables.items()
        if (table == "OSRT_API" and "OSRuntime" in asked)
        or (database.has(table) and database.rows(f"SELECT 1 FROM {table} LIMIT 1"))
    ]


def read_source(database: Database, warnings: list[ResultWarning], cut_off_events: int, origin: Origin) -> Source:
    export = dict(database.select("META_DATA_EXPORT", "name", "value"))
    export |= dict(database.select("EXPORT_META_DATA", "name", "value"))
    # The rest of this table is the author's environment.
    drivers = "name IN ('NvDriverVersion', 'CudaDriverVersion')"
    system = {
        key: str(value) for key, value in database.select("TARGET_INFO_SYSTEM_ENV", "name", "value", where=drivers)
    }
    started = origin.started_ns
    cuda = int(system["CudaDriverVersion"]) if system.get("CudaDriverVersion", "").isdigit() else 0
    return Source(
        capabilities=Capabilities(operations=True, calls=True, every_range=True, orderings=True),
        also_traced=_also_traced(database),
        warnings=warnings,
        cut_off_events=cut_off_events,
        synthetic=SYNTHETIC_KEY in export,
        exported_by=str(export.get("EXPORT_PRODUCT_VERSION") or "") or None,
        captured_at=datetime.fromtimestamp(started // 10**9, UTC).isoformat() if started else None,
        driver=system.get("NvDriverVersion") if system.get("NvDriverVersion", "").strip("0") else None,
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        origin=origin,
    )
