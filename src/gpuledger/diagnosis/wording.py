"""Puts the words to the priced proposals: the findings and the plan of analysis.json."""

from collections.abc import Sequence

from gpuledger.common.formatting import duration, percent
from gpuledger.config.analysis import Thresholds
from gpuledger.diagnosis.advice import signature
from gpuledger.diagnosis.arguments import arguments_of
from gpuledger.diagnosis.proposals import Proposal
from gpuledger.diagnosis.ranking import Priced
from gpuledger.formats.analysis import Analysis, Finding, RunFinding
from gpuledger.formats.critical_path import Step

# Start-up is no part of the steady state. It leads only if it idles the GPU for this many times the best gain there,
# and no fault costs this share of the steady state.
DWARFS, GRAVE = 10, 1 / 3
# With no loop, a steady state this many times shorter than that idle time shows too little for a fault to lead.
GLIMPSE = 100
PAYS_MORE_LATER = 1.5


def steady_finding(priced: Priced, analysis: Analysis, window_ns: int, limits: Thresholds) -> Finding:
    proposal, gain = priced.proposal, priced.gain_ns
    finding = plain_finding(proposal, gain, limits)
    finding["evidence"]["window_ns"] = window_ns
    saved = f"{duration(gain)} ({percent(gain, window_ns)})" if gain else "nothing"
    finding["message"] += f" If {proposal.assumption}, the run would save {saved}"
    if priced.planned_ns and priced.planned_ns > PAYS_MORE_LATER * gain:
        finding["message"] += f" now, and {duration(priced.planned_ns)} after the plan's earlier fixes"
    finding["message"] += "."
    if priced.covers:
        finding["covers"] = [
            RunFinding(code=one.proposal.code, path=one.proposal.path, gain_ns=one.gain_ns) for one in priced.covers
        ]
        others = " or ".join(f"{one.proposal.subject} ({duration(one.gain_ns)})" for one in priced.covers[:2])
        finding["message"] += f" Fixing {others} would save some of the same time."
    if proposal.change and (arguments := arguments_of(proposal.change.terms, analysis)):
        finding["change"] = arguments
    return finding


def plain_finding(proposal: Proposal, gain_ns: int, limits: Thresholds) -> Finding:
    finding = Finding(
        code=proposal.code,
        path=proposal.path,
        message=proposal.observation + proposal.blame.words,
        gain_ns=gain_ns,
        evidence=dict(proposal.evidence),
        threshold={name: getattr(limits, name) for name in (*proposal.thresholds, "min_gain_ns")},
        next_step=proposal.next_step,
        assumption=proposal.assumption,
    )
    if proposal.cause:
        finding["cause"] = proposal.cause
    if proposal.signature:
        finding["signature"], known = proposal.signature, signature(proposal.signature)
        if known.title:
            finding["title"] = known.title
        if known.confirm:
            finding["next_step"] += f" To confirm the cause, {known.confirm}."
    if source := proposal.blame.source:
        finding["source"], finding["evidence"]["source_share"] = source, round(proposal.blame.share, 4)
    if proposal.blame.operator:
        finding["operator"] = proposal.blame.operator
    if proposal.blame.module:
        finding["module"] = list(proposal.blame.module)
    if proposal.host is not None:
        finding["host"] = proposal.host
    if proposal.differences is not None:
        finding["differences"] = proposal.differences
    if proposal.ranks:
        finding["ranks"] = proposal.ranks
    if proposal.example:
        finding["example"] = proposal.example
    return finding


def plan_steps(plan: Sequence[Priced], analysis: Analysis, window_ns: int) -> list[Step]:
    steps = []
    for one in plan:
        proposal, gain = one.proposal, one.planned_ns or 0
        window_ns -= gain
        steps.append(
            Step(
                code=proposal.code,
                path=proposal.path,
                gain_ns=gain,
                remaining_ns=window_ns,
                subject=proposal.subject,
                assumption=proposal.assumption,
                next_step=proposal.next_step,
            )
        )
        if proposal.change and (arguments := arguments_of(proposal.change.terms, analysis)):
            steps[-1]["change"] = arguments
    return steps


def with_start_up(steady: list[Finding], startups: list[Finding], window_ns: int, has_loop: bool) -> list[Finding]:
    faults = (one["gain_ns"] for one in steady if one["code"] != "kernel_bound")
    is_a_glimpse = not has_loop and any(one["evidence"]["idle_ns"] >= GLIMPSE * window_ns for one in startups)
    is_healthy = is_a_glimpse or all(gain < GRAVE * window_ns for gain in faults)
    leads = (
        startups and is_healthy and all(startups[0]["evidence"]["idle_ns"] >= DWARFS * one["gain_ns"] for one in steady)
    )
    return startups + steady if leads else steady + startups
