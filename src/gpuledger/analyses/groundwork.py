"""What both the figures and the diagnoses of one report build on."""

from dataclasses import dataclass
from functools import cached_property

from gpuledger.analyses.code.roofline import Uses, find_uses
from gpuledger.analyses.communication.members import Communicating, find_members
from gpuledger.analyses.figures import OperationSums
from gpuledger.analyses.gpu.categories import Categories
from gpuledger.analyses.gpu.idle import IdleTime, split_idle_time
from gpuledger.analyses.host.startup import SteadyState, find_steady_state, steady_periods
from gpuledger.analyses.iterations.kinds import iteration_kinds
from gpuledger.analyses.iterations.summaries import Warmup, by_process, describe_iterations, find_warmup
from gpuledger.analyses.numbered import Stages, fold_numbered
from gpuledger.attribution.ledger import Ledger
from gpuledger.config.analysis import Settings
from gpuledger.formats.analysis import Iteration
from gpuledger.names.kernel_labels import kernel_labels
from gpuledger.replay.edges.full_queue import QueueWaits, queue_waits
from gpuledger.trace.model import NONE


@dataclass(frozen=True)
class Groundwork:
    ledger: Ledger
    settings: Settings
    sums: OperationSums
    blocked: QueueWaits
    categories: Categories
    labels: dict[str, str]
    iterations: list[Iteration]
    warmups: dict[int, Warmup]  # by process
    stages: Stages
    idle: IdleTime
    steady: SteadyState
    communicating: Communicating | None

    @cached_property
    def uses(self) -> Uses:
        return find_uses(self.ledger, {gpu: rates.model_dump() for gpu, rates in self.settings.peaks.items()})


def lay_groundwork(ledger: Ledger, settings: Settings) -> Groundwork:
    idle = split_idle_time(ledger)
    sums, blocked = OperationSums(ledger.operations), queue_waits(ledger)
    categories, labels = Categories(ledger, settings.categories), kernel_labels(ledger.kernels.rows())
    iterations, stages = _iterations(ledger, sums, categories, labels), fold_numbered(ledger, settings.scopes)
    ratio = settings.thresholds.unstable_ratio
    warmups = {process: find_warmup(own, ratio) for process, own in by_process(ledger, iterations).items()}
    steady = find_steady_state(ledger, idle, warmups, blocked)
    found = find_members(ledger, steady.is_steady, steady.window_ns, steady_periods([steady.periods], [0]))
    return Groundwork(
        ledger, settings, sums, blocked, categories, labels, iterations, warmups, stages, idle, steady, found
    )


def _iterations(ledger: Ledger, sums: OperationSums, categories: Categories, labels: dict[str, str]) -> list[Iteration]:
    iterations = describe_iterations(ledger, sums)
    if not iterations:
        return []
    kinds, ranks = iteration_kinds(ledger, labels), ledger.processes.rank[ledger.iterations.process].tolist()
    for row, (iteration, own) in enumerate(zip(iterations, categories.by_iteration(), strict=True)):
        iteration["categories"] = own
        if ranks[row] != NONE:
            iteration["rank"] = ranks[row]
        if kinds:
            iteration["kind"] = kinds[row]
        if ledger.loop.is_inferred:
            iteration["inferred"] = True
    return iterations
