"""For `validate`: the gain predicted from a target with a fault, beside the gain measured with its fix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.common.formatting import code, counted, percent
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.filenames import TABLES
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.status import Status

BAR = 0.1  # of the measured gain
# Of the fault's steady state. The pairs are built to gain 20% or more, and a tenth of much less would be noise.
LEAST_GAIN = 0.05


@dataclass(frozen=True)
class Pair:
    """The workloads NAME and NAME_fixed of config/validation.yaml. Its prediction is a finding's, or else whatif's."""

    name: str
    finding: str = ""
    faster: Mapping[str, float] = field(default_factory=dict)

    @property
    def fixed_name(self) -> str:
        return f"{self.name}_fixed"

    @property
    def source(self) -> str:
        flags = (f"--faster {what}={factor:g}" for what, factor in self.faster.items())
        return self.finding or " ".join(["whatif", *flags])


PAIRS = (
    Pair("needless_sync", finding="sync_stall"),
    Pair("pageable_copies", finding="pageable_transfers"),
    Pair("capped_kernel", faster={"kernel:longer": 4}),
    Pair("tiny_launches", finding="dispatch_bound"),
    Pair("torch_item", finding="sync_stall"),
    Pair("torch_pageable", finding="pageable_transfers"),
)


class Repeat(NamedTuple):
    folder: Path
    analysis: Analysis


@dataclass(frozen=True)
class Outcome:
    pair: Pair
    state: Literal["passed", "failed", "not run"]
    reason: str = ""
    predicted_ns: float | None = None
    measured_ns: float | None = None
    error: float | None = None  # as a share of the measured gain; positive where too much was promised


def judge_pairs(statuses: Sequence[Status]) -> list[Outcome]:
    by_name = {status.result.workload.name: status for status in statuses if isinstance(status.result, Target)}
    return [_outcome(pair, by_name[pair.name], by_name[pair.fixed_name]) for pair in PAIRS]


def _outcome(pair: Pair, fault: Status, fix: Status) -> Outcome:
    if fault.state == fix.state == "not run":
        return Outcome(pair, "not run")
    if not (fault.content and fix.content):
        return Outcome(pair, "failed", "A side has no result.")
    return judge(pair, _repeats(fault), _repeats(fix))


def _repeats(status: Status) -> list[Repeat]:
    files = [status.result.reports.folder / run["analysis"] for run in status.content["runs"]]
    return [Repeat(file.parent, read_json(file)) for file in files]


def judge(pair: Pair, fault: Sequence[Repeat], fix: Sequence[Repeat]) -> Outcome:
    """Every figure is a median over the repeats."""
    before, after = _steady_ns(fault), _steady_ns(fix)
    if before is None or after is None:
        return Outcome(pair, "failed", "A run has no steady state on the GPU.")
    if len({tuple(step["warmup"] for step in repeat.analysis["iterations"]) for repeat in (*fault, *fix)}) > 1:
        return Outcome(pair, "failed", "The runs differ in their number of iterations, or in their warm-up.")
    measured = before - after
    try:
        gains = [gain for repeat in fault if (gain := _predicted_ns(pair, repeat)) is not None]
    except InputError as problem:
        return Outcome(pair, "failed", code(problem, 600), measured_ns=measured)
    if missing := len(fault) - len(gains):
        reason = f"The finding is missing in {missing} of {counted(len(fault), 'run')}."
        return Outcome(pair, "failed", reason, measured_ns=measured)
    predicted = median(gains)
    if measured <= LEAST_GAIN * before:
        reason = f"The fix saves no more than {percent(LEAST_GAIN)}, too little to judge a prediction by."
        return Outcome(pair, "failed", reason, predicted, measured)
    error = (predicted - measured) / measured
    return Outcome(pair, "passed" if abs(error) <= BAR else "failed", "", predicted, measured, error)


def _steady_ns(repeats: Sequence[Repeat]) -> float | None:
    windows = [steady["window_ns"] for repeat in repeats if (steady := repeat.analysis.get("steady"))]
    return median(windows) if len(windows) == len(repeats) else None


def _predicted_ns(pair: Pair, repeat: Repeat) -> int | None:
    if pair.finding:
        findings = repeat.analysis["findings"]
        return max((finding["gain_ns"] for finding in findings if finding["code"] == pair.finding), default=None)
    from gpuledger.diagnosis.whatif import predict
    from gpuledger.store.tables import read_tables

    ledger = read_tables(repeat.folder / TABLES)
    return predict(repeat.analysis, lambda _: ledger, list(pair.faster.items()), ())["gain_ns"]
