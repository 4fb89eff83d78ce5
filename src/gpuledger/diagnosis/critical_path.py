"""Adds up a critical path by kind, scope and kernel, and says how far it rests on inference."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from gpuledger.columns.grouping import sum_by
from gpuledger.columns.spans import Spans
from gpuledger.common.formatting import counted, percent
from gpuledger.formats.analysis import Analysis, ScopePath, figure, labels_of
from gpuledger.formats.critical_path import KINDS, CriticalPath, KernelOnPath, KindOnPath, ScopeOnPath
from gpuledger.replay.edits import Edit
from gpuledger.replay.links import Link
from gpuledger.replay.pieces import Kind, OwnPath
from gpuledger.trace.model import KERNEL, NONE

NOTABLY_UNEXPLAINED = 0.05


class PathSums:
    """Takes one report's part of the path at a time."""

    def __init__(self) -> None:
        self.scopes: defaultdict[ScopePath, Counter[str]] = defaultdict(Counter)
        self.kernels, self.links = Counter[str](), Counter[Link]()
        self.lacks_orderings, self.is_torch = False, False

    def add(self, own: OwnPath, edit: Edit | None = None) -> None:
        ledger, time, pieces = own.recording.ledger, own.time_by_scope(edit), own.others
        for kind, scope in zip(*(rows.tolist() for rows in np.nonzero(time)), strict=True):
            self.scopes[tuple(ledger.scopes.paths[scope])][KINDS[kind]] += int(time[kind, scope])
        runs = np.isin(pieces.kind, (Kind.KERNEL, Kind.COMMUNICATION)) & (pieces.operation != NONE)
        is_kernel = ledger.operations.kind[pieces.operation[runs]] == KERNEL
        kernel = ledger.operations.kernel[pieces.operation[runs][is_kernel]]
        by_kernel = sum_by(kernel, pieces.time[runs][is_kernel], len(ledger.kernels))
        self.kernels.update({ledger.kernels.name[row]: int(by_kernel[row]) for row in np.flatnonzero(by_kernel)})
        kinds = own.recording.graph.links.kind
        self.links.update({kind: int((kinds == kind).sum()) for kind in (Link.INFERRED, Link.HAND_OVER)})
        self.lacks_orderings |= not ledger.source.capabilities.orderings
        self.is_torch = ledger.source.profiler == "torch"

    def described(self, total_ns: int, analysis: Analysis) -> CriticalPath:
        kinds, labels = Counter[str](), labels_of(analysis)
        for own in self.scopes.values():
            kinds.update(own)
        scopes = [
            ScopeOnPath(path=list(path), time_ns=own.total(), by_kind=dict(own.most_common()))
            for path, own in self.scopes.items()
        ]
        return CriticalPath(
            total_ns=total_ns,
            kinds=[KindOnPath(kind=kind, time_ns=kinds[kind]) for kind in sorted(KINDS, key=lambda kind: -kinds[kind])],
            scopes=sorted(scopes, key=lambda scope: (-scope["time_ns"], scope["path"])),
            kernels=[
                KernelOnPath(name=name, label=labels[name], time_ns=time)
                for name, time in sorted(self.kernels.items(), key=lambda entry: (-entry[1], entry[0]))
            ],
            inferred_links=self.links[Link.INFERRED] + self.links[Link.HAND_OVER],
            notes=[*_about_peers(analysis), *self._notes(kinds["unexplained"], total_ns)],
        )

    def _notes(self, unexplained_ns: int, total_ns: int) -> Iterator[str]:
        if self.lacks_orderings and not self.is_torch:
            yield (
                "This input lacks the streams and events of syncs and the kinds of streams, as CSV reports and tables "
                "stored by an earlier release do. For an exact path, analyse the .sqlite or the .nsys-rep."
            )
        if count := self.links[Link.INFERRED]:
            option = "torch's enable_cuda_sync_events" if self.is_torch else "nsys's --cuda-event-trace=true"
            yield (
                f"The trace does not say what {counted(count, 'wait')} {'was' if count == 1 else 'were'} for, "
                f"so that is inferred from timing. {option} records the events behind waits."
            )
        if self.links[Link.HAND_OVER]:
            yield "Waits between the host's threads are inferred from how their calls alternate."
        if unexplained_ns >= NOTABLY_UNEXPLAINED * total_ns > 0:
            share = percent(unexplained_ns, total_ns)
            yield f"Nothing in the trace explains {share} of the path. That time keeps its length in every prediction."


def _about_peers(analysis: Analysis) -> Iterator[str]:
    working = sum(figure(process["total"], "gpu_busy_ns") > 0 for process in analysis["processes"])
    if working > 1 and "communication" not in analysis:
        yield (
            f"No collective joins the {working:,} processes, so each is replayed by itself. If they wait for each "
            "other, the wait counts as work, and predictions can be far off. For MPI, add `mpi` to nsys's `--trace`."
        )


def period_rows(periods: Spans) -> list[list[int]]:
    rows: list[list[int]] = np.column_stack(periods).tolist()
    return rows
