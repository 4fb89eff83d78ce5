"""Reads one file of the PyTorch profiler into a Trace."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.columns.grouping import factorize
from gpuledger.columns.table import Column
from gpuledger.common import formatting
from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.building import DeviceKey, Numbering, ProcessKey, ThreadKey, distinct_calls, in_time_order
from gpuledger.trace.calls import call_name, cuda_call_names
from gpuledger.trace.damage import ABSURD_TIME, LONGEST_CAPTURE_NS, Events, without_damage
from gpuledger.trace.kineto import gpu
from gpuledger.trace.kineto.events import Collected, Columns
from gpuledger.trace.kineto.host import STEP, read_host
from gpuledger.trace.kineto.lines import with_lines
from gpuledger.trace.kineto.pieces import Distributed, Piece, not_torchs, read_pieces
from gpuledger.trace.model import NO_TIME, NONE, Calls, Capabilities, ChildMarks, Origin, Source, StackFrames, Trace

ON_HOST = ("operators", "annotations", "frames", "calls", "allocations")
ON_GPU = ("kernels", "copies", "memsets", "syncs")
_ONLY_OF_CODE = ("operators", "frames", "allocations")
FOREIGN_AFTER = 100_000  # events, none of which is of a kind that torch writes
LEAST_UPTIME_NS = 60 * 10**9
_YEAR_2000_NS = 946_684_800 * 10**9


def read_kineto(path: Path) -> Trace:
    collected, about = _collect(path)
    tables = {name: collected.take(name) for name in (*ON_HOST, *ON_GPU)}
    if not any(len(table["start"]) for table in tables.values()):
        raise InputError(
            f"{path}: holds no events. Check that the profiler's schedule reached its `active` steps, and record again."
        )
    if lines := about.gpuledger_lines:
        tables["frames"] = with_lines(tables["frames"], collected.labels["frames"], lines, about.base_ns or 0)
    first_ns = _count_from_the_first(tables)
    _keep_whole_steps(collected, tables, about.gpuledger_steps or 0)
    threads = _number_threads(collected, tables)
    on_gpu, (ranges, range_names, code) = (
        gpu.read_operations(collected, tables),
        read_host(collected, tables),
    )
    api, call_names = tables["calls"], list(map(call_name, collected.labels["calls"]))
    calls = Calls(
        api["start"],
        api["end"],
        api["thread"],
        correlation=np.maximum(api["correlation"], 0),
        name=api["label"],
        result=np.zeros(len(api["start"])),
        stack=np.full(len(api["start"]), NONE),
    )
    (operations, calls, ranges), warnings = without_damage(Events(on_gpu.operations, calls, ranges))
    device, numbers = factorize(operations.device)
    numbering = Numbering(threads, [ProcessKey(0, 0)] * (not threads), [DeviceKey(0, n) for n in numbers.tolist()])
    is_cuda, origin = not any(name.startswith("hip") for name in call_names), _origin(about, first_ns)
    trace = Trace(
        source=_source(about, origin, bool(len(calls) or not len(operations)), len(tables["syncs"]["start"]) > 0),
        processes=replace(numbering.processes(), rank=np.array([NONE if origin.rank is None else origin.rank])),
        threads=numbering.threads(),
        devices=numbering.devices(lambda key: gpu.gpu_model(about.gpus or [], key.number, is_cuda)),
        operations=in_time_order(replace(operations, device=device)),
        kernels=on_gpu.kernels,
        shapes=on_gpu.shapes,
        calls=distinct_calls(calls, numbering.threads()),
        call_names=cuda_call_names(call_names),
        ranges=ranges,
        range_names=pa.chunked_array([range_names]),
        stack_frames=StackFrames.from_rows(),
        child_marks=ChildMarks.from_rows(),
        orderings=gpu.read_orderings(tables["syncs"]),
        code=code,
        allocations=gpu.read_allocations(
            tables["allocations"], bool(len(operations) or len(calls)), about.gpuledger_steps == 0
        ),
        collective_facts=on_gpu.collectives,
    )
    has_steps = pc.any(pc.match_substring_regex(range_names.take(ranges.name), f"^{STEP}$")).as_py()
    source = replace(trace.source, warnings=[*warnings, *_warnings(trace, about)], steps=STEP if has_steps else None)
    return replace(trace, source=replace(source, also_traced=_also_traced(trace)))


def _collect(path: Path) -> tuple[Collected, Piece]:
    """The events, and the top-level keys, which can stand before or after them."""
    collected, about, seen = Collected(), Piece(), 0
    for piece in read_pieces(path):
        if piece.gpuledger_keys_version not in (None, 1):
            raise InputError(f"{path}: was captured by a newer gpuledger. Upgrade gpuledger.")
        try:
            collected.add(piece.events)
        except (msgspec.DecodeError, UnicodeError, pa.ArrowInvalid) as error:
            raise not_torchs(path, str(error).partition(" - at ")[0]) from None
        given = {name: value for name, value in msgspec.structs.asdict(piece).items() if value is not None}
        about, seen = msgspec.structs.replace(about, **given | {"events": []}), seen + len(piece.events)
        if seen > FOREIGN_AFTER and not _is_torchs(collected, about):
            break
    if not _is_torchs(collected, about):
        raise not_torchs(path, "it has none of its categories of events")
    return collected, about


def _is_torchs(collected: Collected, about: Piece) -> bool:
    is_described = about.schema is not None or about.gpus is not None
    has_kernels = any(grid for grid, *_ in collected.shapes)
    return is_described or has_kernels or any(map(collected.has, ON_HOST))


def _count_from_the_first(tables: dict[str, Columns]) -> int:
    """Makes times count from the first event, and returns when that was. A misdated event must not be the first."""
    starts = np.concatenate([table["start"][:: len(table["start"]) // 1000 + 1] for table in tables.values()])
    starts = np.sort(starts[np.abs(starts) < ABSURD_TIME])
    middle = int(starts[len(starts) // 2]) if starts.size else 0
    # Kineto gives an event that has no time the time 0.
    earliest = max(middle - LONGEST_CAPTURE_NS, 1 if middle > LEAST_UPTIME_NS else -ABSURD_TIME)
    first = min(int(table["start"].min(where=table["start"] >= earliest, initial=middle)) for table in tables.values())
    for name, table in tables.items():
        for times in (table["start"], table["end"]):
            np.subtract(times, first, out=times, where=times != NO_TIME)
        if name in _ONLY_OF_CODE:
            last = table["start" if name == "allocations" else "end"]
            is_sound = (table["start"] >= 0) & (last >= table["start"]) & (last < LONGEST_CAPTURE_NS)
            for column in () if is_sound.all() else table:
                table[column] = table[column][is_sound]
    return first


def _keep_whole_steps(collected: Collected, tables: dict[str, Columns], count: int) -> None:
    """In our own capture, what follows them is the profiler's stop or the program's end."""
    annotations, calls = tables["annotations"], tables["calls"]
    is_step = np.array([bool(re.fullmatch(STEP, name)) for name in collected.labels["annotations"]], bool)
    if not 0 < count <= len(ends := np.sort(annotations["end"][is_step[annotations["label"]]])):
        return
    later = calls["correlation"][calls["start"] >= ends[count - 1]]
    for name, table in tables.items():
        is_kept = table["start"] < ends[count - 1] if name in ON_HOST else ~np.isin(table["correlation"], later)
        tables[name] = {column: values[is_kept] for column, values in table.items()}
    np.minimum(tables["frames"]["end"], ends[count - 1], out=tables["frames"]["end"])


def _number_threads(collected: Collected, tables: dict[str, Columns]) -> list[ThreadKey]:
    """Renumbers the host's threads, and returns them. A file is of one process, whatever pids its events give."""
    recorded = list(collected.threads)
    counts = sum(np.bincount(tables[name]["thread"], minlength=len(recorded)) for name in ON_HOST)
    used: Column = np.flatnonzero(counts)
    if not used.size:
        return []
    process = ProcessKey(0, _as_id(recorded[int(np.argmax(counts))][0]))
    keys = [ThreadKey(process, _as_id(recorded[row][1])) for row in used]
    number = np.full(len(recorded), NONE, np.int32)
    number[used] = Numbering(keys, [], []).thread_ids(keys)
    for name in ON_HOST:
        tables[name]["thread"] = number[tables[name]["thread"]]
    return keys


def _as_id(recorded: int | str | None) -> int:
    """Traces of 2021 give one thread as both 25738 and "25738"."""
    is_number = re.fullmatch(r"-?[0-9]{1,18}", str(recorded))
    return int(str(recorded)) if is_number else zlib.crc32(str(recorded).encode())


def _origin(about: Piece, first_ns: int) -> Origin:
    started, job = first_ns + (about.base_ns or 0), about.distributed or Distributed()
    rank, size = (n if n is not None and 0 <= n < 10**7 else None for n in (job.rank, job.world_size))
    return Origin(
        started_ns=started if 0 < started < ABSURD_TIME else None,
        rank=rank,
        size=size or None,
        host=data_digest(about.host_name)[:16] if about.host_name else None,
    )


def _source(about: Piece, origin: Origin, has_calls: bool, has_syncs: bool) -> Source:
    cuda = about.cuda_driver_version
    is_dated = origin.started_ns is not None and origin.started_ns > _YEAR_2000_NS
    return Source(
        capabilities=Capabilities(operations=True, calls=has_calls, every_range=False, orderings=has_syncs),
        profiler="torch",
        torch_version=(about.gpuledger_torch or "")[:40] or None,
        captured_at=datetime.fromtimestamp((origin.started_ns or 0) // 10**9, UTC).isoformat() if is_dated else None,
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        origin=origin,
    )


def _also_traced(trace: Trace) -> list[str]:
    has = {
        "stacks": len(trace.code.python_calls),
        "shapes": (trace.code.operators.shapes != "").any(),
        "allocations": len(trace.allocations),
    }
    return [name for name, is_there in has.items() if is_there]


def _warnings(trace: Trace, about: Piece) -> Iterator[ResultWarning]:
    operations = trace.operations
    # Stopping the profiler waits for the GPU, so a trace with CUDA activity has at least that call.
    if not (len(operations) or len(trace.calls)) and (about.gpus or (trace.allocations.gpu >= 0).any()):
        message = (
            "The machine had a GPU, but the trace has no CUDA call, so nothing is known about the GPU. If the program "
            "uses it, add `ProfilerActivity.CUDA` to the profiler's activities, and run no other profiler meanwhile."
        )
        yield ResultWarning(code="no_cuda_events", message=message)
    if not trace.source.capabilities.calls:
        message = "The trace has no launch calls, so its GPU work is in no scope, and nothing is known of the host."
        yield ResultWarning(code="launch_not_recorded", message=message)
    if about.gpuledger_model:
        message = (
            f"A step is one call of {formatting.code(about.gpuledger_model)}, with all up to its next call. If your "
            "loop calls it several times, put `record_function` around a turn, and name that as the `iteration`."
        )
        yield ResultWarning(code="steps_of_model", message=message)
    if count := int((~operations.has_size).sum()):
        message = f"The trace gives no size for {formatting.counted(count, 'copy or memset', 'copies and memsets')}."
        yield ResultWarning(code="sizes_missing", message=f"{message} Sums of bytes leave those out.")
    if extras := [name for name in _also_traced(trace) if name != "allocations"]:
        message = (
            f"Recording {' and '.join(extras)} inflates the host's time, so the program is less host bound than it "
            "looks here. `gpuledger profile --profiler torch` takes its times from runs without them."
        )
        yield ResultWarning(code="host_time_inflated", message=message)
