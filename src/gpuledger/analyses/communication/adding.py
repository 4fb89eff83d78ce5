"""Completes an analysis, of one report or of a job, with all that only its ranks together can tell."""

from collections.abc import Callable

from gpuledger.analyses.communication.figures import add_figures
from gpuledger.analyses.communication.findings import Rules
from gpuledger.analyses.communication.matching import Times
from gpuledger.analyses.communication.members import Communicating
from gpuledger.analyses.communication.waiting import Waiting
from gpuledger.attribution.ledger import Ledger
from gpuledger.config.analysis import Thresholds
from gpuledger.formats.analysis import Analysis, Finding


def add_communication(
    analysis: Analysis,
    found: Communicating,
    times: Times,
    limits: Thresholds,
    ledger_of: Callable[[int], Ledger],
    lacks_ranks: bool,
) -> list[Finding]:
    """Adds the figures, and returns the findings for the caller to rank among its others."""
    waiting = Waiting(found, times)
    add_figures(analysis, waiting, lacks_ranks)
    return Rules(analysis, waiting, limits, ledger_of, lacks_ranks).findings()
