"""The recorded critical path piece by piece, for `query` and the page. It is replayed from the stored tables."""

from collections.abc import Iterator

from gpuledger.diagnosis.whatif import stored_reports
from gpuledger.explore.result import Part, Result
from gpuledger.replay.pieces import Pieces


def critical_pieces(result: Result) -> Iterator[tuple[Part, Pieces]]:
    """For each report that the path runs through. A result without a steady state has none."""
    steady = result.analysis.get("steady")
    has_none = not result.analysis["window"] or (steady and not steady["busy_ns"])
    if has_none and not result.analysis.get("critical_path"):
        return
    reports = stored_reports(result.analysis, lambda report: result.part(report).ledger)
    with reports.replay([]) as replay:
        for own in reports.recorded_path(replay):
            own.recording.ledger.release()
            yield result.part(result.reports[own.recording.position]), own.pieces()
