"""The host's time before the loop or the GPU's first operation, and after its last. The window holds neither."""

import numpy as np

from gpuledger.analyses.host.startup import main_thread, process_extents
from gpuledger.attribution.clock import HostClock
from gpuledger.attribution.launches import of_launch
from gpuledger.attribution.ledger import Ledger
from gpuledger.attribution.scopes import most_specific
from gpuledger.columns.grouping import EARLIEST, LATEST
from gpuledger.formats.analysis import Margin, Margins
from gpuledger.replay.links import LONGEST_LATENCY_NS
from gpuledger.trace.model import NONE


def describe_margins(ledger: Ledger, clock: HostClock) -> Margins | None:
    operations, iterations = ledger.operations, ledger.iterations
    began, ended = process_extents(ledger)
    active = np.union1d(np.flatnonzero(np.bincount(operations.process[operations.timed])), iterations.process)
    if not active.size:
        return None
    first, last = int(began[active].min()), int(ended[active].max())

    def margin(process: int, start: int, end: int) -> Margin:
        thread, path = main_thread(ledger, process), list[str]()
        if thread != NONE and end > start:
            time = clock.time_by_scope(np.array([thread]), np.array([start]), np.array([end]))
            path = ledger.scopes.paths[most_specific(ledger.scopes, time)]
        return Margin(host_ns=max(end - start, 0), path=path)

    opener, closer = int(active[began[active].argmin()]), int(active[ended[active].argmax()])
    has_operations = bool(operations.timed.any())
    gpu_start = int(operations.start.min(where=operations.timed, initial=LATEST))
    # Work that stands in the queue for longer waits for earlier work, which the trace lacks.
    queued = of_launch(ledger.calls.end, operations.launch, operations.start).min(
        where=operations.timed, initial=gpu_start
    )
    gpu_start = min(gpu_start, int(queued) + LONGEST_LATENCY_NS) if has_operations else gpu_start
    gpu_end = int(operations.end.max(where=operations.timed, initial=EARLIEST))
    return Margins(
        elapsed_ns=last - first,
        before_first_operation=margin(opener, first, gpu_start) if has_operations else None,
        before_first_iteration=margin(opener, first, int(iterations.start.min())) if len(iterations) else None,
        after_last_operation=margin(closer, gpu_end, last) if has_operations else None,
    )
