"""The GPU metrics that nsys samples with --gpu-metrics-devices."""

import re
from collections.abc import Mapping

import numpy as np

from gpuledger.columns.grouping import group_rows
from gpuledger.trace.building import DeviceKey
from gpuledger.trace.model import NONE, GpuSamples
from gpuledger.trace.sqlite.database import Database, Field
from gpuledger.trace.sqlite.ids import host_of

GPU_ID_MASK = 0xFF  # of a typeId, whose top bits name the machine
# Names differ by version and chip. Newer ones add the unit, and only a percentage will do.
_METRICS = {
    column: re.compile(rf"({name})( \[Throughput %\])?")
    for column, name in {
        "sm_active": "SMs? Active",
        "tensor_active": "Tensor Active( / FP16 Active)?|SM Tensor Pipe Active",
        "dram_read": "DRAM Read (Throughput|Bandwidth)",
        "dram_write": "DRAM Write (Throughput|Bandwidth)",
    }.items()
}


def read_gpu_samples(database: Database, devices: Mapping[DeviceKey, int]) -> GpuSamples:
    """Of the devices that ran anything."""
    meanings = {
        (source, metric): column
        for source, metric, name in database.select("TARGET_INFO_GPU_METRICS", "typeId", "metricId", "metricName")
        for column, pattern in enumerate(_METRICS.values())
        if pattern.fullmatch(str(name)) and isinstance(source, int) and isinstance(metric, int)
    }
    if not meanings or not database.has("GPU_METRICS", "typeId", "metricId", "timestamp", "value"):
        return GpuSamples.from_rows()
    is_one_host = len({key.host for key in devices}) == 1

    def device_of(source: int) -> int:
        own = (row for key, row in devices.items() if key.number == source & GPU_ID_MASK and is_on(key, source))
        return next(own, NONE)

    def is_on(key: DeviceKey, source: int) -> bool:
        return is_one_host or key.host == host_of(source)

    fields = {"source": Field("typeId"), "metric": Field("metricId", np.int32, NONE), "time": Field("timestamp")}
    rows, _ = database.columns("GPU_METRICS", fields | {"value": Field("value", np.int16, NONE)})
    series, example = group_rows(rows["source"], rows["metric"])
    keys = list(zip(rows["source"][example].tolist(), rows["metric"][example].tolist(), strict=True))
    column = np.array([meanings.get(key, NONE) for key in keys], np.int8)[series]
    device = np.array([device_of(source) for source, _ in keys], np.int32)[series]
    kept = np.flatnonzero((column != NONE) & (device != NONE) & (rows["value"] >= 0))
    sample, example = group_rows(device[kept], rows["time"][kept])
    values = np.full((len(_METRICS), len(example)), np.nan, np.float32)
    values[column[kept], sample] = np.minimum(rows["value"][kept], 100)
    return GpuSamples(device[kept[example]], rows["time"][kept[example]], *values)
