"""`startup_cost`: what is paid once. It lies outside the steady state, so it is measured and not replayed."""

from collections.abc import Iterator

from gpuledger.analyses.groundwork import Groundwork
from gpuledger.analyses.host.activity import spent_in_words
from gpuledger.attribution.scopes import most_specific
from gpuledger.columns.spans import union
from gpuledger.columns.trees import ROOT
from gpuledger.common.formatting import duration, percent
from gpuledger.diagnosis import blame
from gpuledger.diagnosis.examples import with_margins, with_marks
from gpuledger.diagnosis.host.advice import about_start_up
from gpuledger.diagnosis.proposals import Insight, Proposal


def startup_cost(groundwork: Groundwork) -> Iterator[Proposal]:
    ledger, steady, windows, limits = (
        groundwork.ledger,
        groundwork.steady,
        groundwork.idle.windows,
        groundwork.settings.thresholds,
    )
    if not windows or not (startup := steady.startup):
        return
    causes, total, elapsed = startup["causes"], startup["one_off_ns"], startup["elapsed_ns"]
    if total < max(limits.min_startup_share * elapsed, limits.min_gain_ns, 1):
        return
    by_scope, steady_idle = groundwork.idle.clock.time_by_scope(*steady.host_time), steady.window_ns - steady.busy_ns
    idle = max(window["idle_ns"] - int(steady_idle[device]) for device, window in windows.items())
    if ledger.loop.found_warmup:  # the window begins after it
        idle += _idle_in_warmup(groundwork)
    thread, start, end = steady.host_time
    yield Proposal(
        code="startup_cost",
        path=ledger.scopes.paths[most_specific(ledger.scopes, by_scope)],
        insight=Insight.MECHANISM,
        observation=(
            f"{duration(total)} is paid once, {percent(total, elapsed)} of the {duration(elapsed)} from the first CUDA "
            f"call or range to the end: {spent_in_words(causes, 4)}."
        ),
        subject="the start-up",
        assumption="start-up took no time",
        change=None,
        next_step=about_start_up(ledger, by_scope, causes[0]),
        seen_ns=total,
        evidence={
            "elapsed_ns": elapsed,
            "idle_ns": idle,
            "pid": startup["pid"],
            "outside_ranges_ns": min(int(by_scope[ROOT]), total),
        },
        thresholds=("min_startup_share",),
        cause=f"The time is paid once: {spent_in_words(causes, 2)}.",
        host=causes,
        blame=blame.of_host_time(ledger, blame.time_by_source(blame.source_clock(ledger), steady.host_time)),
        example=with_marks(
            with_margins(ledger, ledger.threads.process[thread[0]], start.min(), end.max()), start, end, "host"
        )
        if len(thread)
        else None,
    )


def _idle_in_warmup(groundwork: Groundwork) -> int:
    operations, until = groundwork.ledger.operations, groundwork.idle.since
    early = operations.take(operations.timed & (operations.start < until))
    return until - int(early.start.min()) - union(early.start, early.end.clip(max=until)).total() if len(early) else 0
