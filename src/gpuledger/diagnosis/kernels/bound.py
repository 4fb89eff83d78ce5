"""`kernel_bound`: the run waits for a few kernels, or for those of one category."""

import re
from collections.abc import Iterator

import numpy as np

from gpuledger.columns.grouping import sum_by
from gpuledger.columns.table import Column
from gpuledger.common.formatting import code, counted, duration, percent, yaml_text
from gpuledger.diagnosis.evidence import Evidence
from gpuledger.diagnosis.kernels.headroom import headroom
from gpuledger.diagnosis.kernels.launches import (
    advice_for,
    faster_kernels,
    has_trait,
    label,
    launches_of,
    place_of,
    time_by_kernel,
)
from gpuledger.diagnosis.proposals import Insight, Proposal
from gpuledger.names.kernel_categories import OTHER
from gpuledger.names.kernel_labels import telling_word

FEW_KERNELS = 3


def kernel_bound(evidence: Evidence) -> Iterator[Proposal]:
    limits, category, rows = (
        evidence.limits,
        evidence.groundwork.categories.of_kernel,
        np.flatnonzero(evidence.is_kernel),
    )
    time = time_by_kernel(evidence, rows)
    critical = sum_by(evidence.operations.kernel[rows], evidence.critical_ns[rows], len(time))
    is_latent = max(int(critical.sum()), evidence.kernel_busy_ns) < limits.busy_share * evidence.loaded_ns
    # The kernels that the run waits for, which need not be those that run longest.
    weight = critical if 2 * critical.sum() >= evidence.loaded_ns else time
    if not weight.any():
        return
    order, enough = np.argsort(-weight, kind="stable"), limits.kernel_bound_share * weight.sum()
    few = order[: np.searchsorted(np.cumsum(weight[order]), enough) + 1]
    name = max(sorted(set(category) - {OTHER}), key=lambda name: int(weight[category == name].sum()), default="")
    is_chosen = np.isin(np.arange(len(time)), few) if len(few) <= FEW_KERNELS else category == name
    if weight[is_chosen].sum() < enough:
        return
    rows, first, whole = launches_of(evidence, is_chosen), int((weight * is_chosen).argmax()), int(time.sum())
    place = place_of(evidence, rows)
    of_all = "of kernel time" + f" outside {'collectives' if evidence.ledger.meeting_kernels else 'NCCL'}" * (
        whole < place.amounts["all_kernels_ns"]
    )

    def described(kernel: int) -> str:
        own, kind = label(evidence, kernel), code(category[kernel])
        return own if category[kernel] == OTHER or own == kind else f"{own} ({kind})"

    if len(few) <= FEW_KERNELS:
        subject = label(evidence, first) + f" and {counted(len(few) - 1, 'more kernel')}" * (len(few) > 1)
        cause = f"{described(first)} takes {percent(time[first], whole)} {of_all}."
        detail = (
            ", ".join([cause[:-1], *(f"{described(kernel)} {percent(time[kernel], whole)}" for kernel in few[1:])])
            + "."
        )
        if time[first] < time[few[1:]].sum():
            cause = f"{len(few)} kernels take {percent(time[few].sum(), whole)} {of_all}, led by {described(first)}."
    else:
        subject = f"the {code(name)} kernels"
        cause = f"{code(name)} kernels take {percent(time[is_chosen].sum(), whole)} {of_all}."
        detail = f"{cause[:-1]}, led by {label(evidence, first)}."
    left, assumption, step = 1 / 2, "ran twice as fast", _without_a_roofline(evidence, first, rows)
    if limit := headroom(evidence, rows):
        left, assumption, step = limit.left, limit.assumption, limit.next_step
        cause, detail = f"{cause} {limit.words}", f"{detail} {limit.words}"
        place.amounts.update(limit.evidence)
    if category[first] == "communication":
        step = "A collective's time includes waiting for its peers. Look at what the other ranks do meanwhile."
        cause = f"{cause[:-1]}, which includes waiting for peers."
    opening = f"Kernels run for {evidence.share(evidence.kernel_busy_ns)}."
    if is_latent:
        opening = f"Kernels run for {duration(whole)}, but do not bound the run yet."
    yield evidence.propose(
        "kernel_bound",
        place,
        evidence.while_running(rows),
        insight=Insight.RESOURCE,
        observation=f"{opening} {detail}",
        subject=subject,
        assumption=f"{'that kernel' if is_chosen.sum() == 1 else 'those kernels'} {assumption}",
        change=faster_kernels(evidence, is_chosen, left),
        next_step=step,
        thresholds=("busy_share", "kernel_bound_share"),
        is_latent=is_latent,
        is_a_fact=bool(limit) and not is_latent,
        cause=cause,
    )


def _without_a_roofline(evidence: Evidence, kernel: int, rows: Column) -> str:
    ledger = evidence.ledger
    # ncu measures what only the kernel's author can change.
    if ledger.source.profiler != "torch" and has_trait(evidence, "library")[kernel]:
        return advice_for(evidence, "library_kernels", kernel)
    if ledger.source.profiler != "torch":
        setting = code(_metrics_setting(evidence, kernel), 2000)
        return f"To see what limits the kernel, give the workload {setting}, which runs ncu."
    if 2 * np.count_nonzero(evidence.operations.operator_call[rows]) < len(rows):
        return "These kernels have no operator, as in a CUDA graph. For their roofline, profile a run without graphs."
    if not ledger.has_shapes:
        return "To see how near these kernels are to the GPU's peak, record with `record_shapes=True`."
    return "These kernels' roofline is unknown. `gpuledger show --kernel` gives their operators, and the reason."


def _metrics_setting(evidence: Evidence, kernel: int) -> str:
    """ncu demangles template arguments in its own way, so only whole words of the name can be relied on."""
    name, short_name = evidence.ledger.kernels.name[kernel], evidence.ledger.kernels.short_name[kernel]
    words = re.findall(r"(?a)\w+", f"{short_name} {telling_word(name, short_name) or ''}")
    pattern = r"\b" + r"\b.*\b".join(words) + r"\b"
    return f"metrics: [{{kernel: {yaml_text(pattern)}, replay: kernel}}]"
