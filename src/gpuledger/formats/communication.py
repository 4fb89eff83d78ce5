"""The parts of analysis.json that are about collectives and ranks. Null means unknown."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

Basis = Literal["reference", "same_host", "confirmed", "collectives", "start_time", "none"]
LIBRARIES = ("NCCL", "MPI", "collective kernels")
RankFrom = Literal["trace", "file_name", "order"]


class InCollectives(TypedDict):
    """`total_ns`: a collective ran. `exposed_ns`: and no other kernel did. `wait_ns`: a peer had not begun it yet."""

    count: int
    total_ns: int
    exposed_ns: int
    wait_ns: int | None


class OfKind(InCollectives):
    name: str


class OfScope(InCollectives):
    """Without descendants."""

    path: list[str]


class Communication(InCollectives):
    """Summed over processes and devices. The waits leave out `unmatched_ns`, for which no partner is sure."""

    exposed_wait_ns: int | None
    matched_count: int
    unmatched_ns: int
    kinds: list[OfKind]


class ProcessCommunication(Communication):
    last_count: int  # the collectives that it began last
    scopes: list[OfScope]


class Group(TypedDict):
    """One kind of collective on one communicator, by NCCL's payloads. Counts, times and bytes are of all its ranks."""

    communicator: int  # numbered from 1
    kind: str
    size: int | None
    seen: int  # how many of its ranks are in this analysis
    ranks: list[int]  # in the job, as far as they are known
    count: int
    total_ns: int
    bytes: int
    bytes_per_second: int | None  # of one rank, from when the last had begun
    bus_bytes_per_second: int | None


class WholeCommunication(Communication):
    groups: list[Group]
    is_partial: bool  # some ranks are known to be absent, so waits may be longer
    unknown_because: list[str]  # why some collectives have no match
    libraries: NotRequired[list[str]]  # NCCL, MPI or `collective kernels`, the most time first
    kernels: NotRequired[list[str]]  # the full names of those that are collectives by their behaviour
    may_be_split: NotRequired[bool]  # what passes for several groups of ranks may be one


class Split(TypedDict):
    """Adds up to the window. Memsets count as transfers, and graphs that were traced whole as compute."""

    compute_ns: int
    exposed_communication_ns: int
    exposed_transfer_ns: int
    idle_ns: int


class Clock(TypedDict):
    """Adding `offset_ns` to a time in the rank's report gives the time in the analysis."""

    offset_ns: int
    correction_ns: int  # the part of the offset that the recorded start times do not explain
    uncertainty_ns: int | None
    drift_ppm: float  # applied only in matching collectives
    basis: Basis


class RankReport(TypedDict):
    rank: int
    rank_from: RankFrom
    file: str
    host: int | None  # numbered from 0
    clock: Clock


class DamagedReport(TypedDict):
    rank: int | None
    file: str
    reason: str


class Outlier(TypedDict):
    """A GPU whose figure lies far from the median of all."""

    device: int  # a position in `devices`
    name: str
    figure: str  # a key of `split`
    own_ns: int
    median_ns: int


class Job(TypedDict):
    """Of an analysis made from a report for each rank."""

    size: int | None
    ranks: list[RankReport]
    missing: list[int]
    not_traced: list[int]  # left out on purpose
    damaged: list[DamagedReport]


def library_of(communication: Mapping[str, Any] | None) -> str:
    """What the collectives are called in a sentence."""
    return " and ".join((communication or {}).get("libraries", ["NCCL"]))


def has_absent_ranks(job: Job) -> bool:
    return bool(job["missing"] or job["not_traced"] or job["damaged"])


def process_name(process: Mapping[str, Any]) -> str:
    if process.get("rank") is not None:
        return f"rank {process['rank']}"
    return f"process {process['pid']}" + (f" of report {process['report']}" if "report" in process else "")


def device_name(device: Mapping[str, Any]) -> str:
    of_report = f" of report {device['report']}" if "report" in device else ""
    return str(device.get("used_by") or f"GPU {device['id']}{of_report}")
