"""Pairs targets for a config's comparisons, and makes the targets of the revisions that they name."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from gpuledger.capture.git import resolve_revision
from gpuledger.common.errors import InputError
from gpuledger.config.analysis import Expectation
from gpuledger.config.model import Comparison, Config, Workload
from gpuledger.pipeline.plan.comparisons import ComparisonJob
from gpuledger.pipeline.plan.targets import Target

COMMIT_LENGTH = 12
REPEATS_AGAINST = 3  # for a workload that sets none: the fewest that give a verdict to trust
# Such a build would change the environment that both sides share, and point it at a tree that is then removed.
_INSTALLS = re.compile(
    r"\bpip3? install\b(?!.* (-t|--target|--prefix)\b)|\bsetup\.py (develop|install)\b|\bmaturin develop\b"
)


def comparison_name(workload: str, revision: str) -> str:
    return f"{workload[:55]}-vs-{re.sub(r'[^A-Za-z0-9_.-]+', '-', revision).strip('-.')[:40]}"


def with_revisions(config: Config, against: str | None, chosen: Collection[str]) -> Config:
    """`against` replaces the config's own revisions, and adds a comparison for each `chosen` workload with none."""
    comparisons = list(config.comparisons)
    if against is not None:
        workloads = [w.name for w in config.workloads if w.command and (w.name in chosen or not chosen)]
        if not workloads:
            raise InputError("--against needs a workload with a `command`. A trace or a builtin has no revisions.")
        comparisons = [c.model_copy(update={"against": against}) if c.workload in workloads else c for c in comparisons]
        taken = {c.name.lower() for c in comparisons}
        for workload in sorted(set(workloads) - {c.workload for c in comparisons}, key=workloads.index):
            if (name := comparison_name(workload, against)).lower() in taken:
                raise InputError(f"--against needs the name '{name}' for its comparison. Rename the one that has it.")
            taken.add(name.lower())
            comparisons.append(Comparison(name=name, workload=workload, against=against))

    def with_repeats(workload: Workload) -> Workload:
        is_unset = "repeats" not in workload.model_fields_set and any(c.workload == workload.name for c in comparisons)
        return workload.model_copy(update={"repeats": REPEATS_AGAINST}) if is_unset else workload

    return config.model_copy(update={"comparisons": comparisons, "workloads": [*map(with_repeats, config.workloads)]})


def at_commit(target: Target, commit: str, repeats: int | None = None) -> Target:
    """The same target at a commit. Its expectations describe the working tree, so they are left out.

    That it uses no GPU still holds: on a machine that has one, nothing else makes its status `cpu_only`.
    """
    uses_no_gpu = any(expected.status == "cpu_only" for expected in target.workload.expect)
    changes = {
        "expect": [Expectation(status="cpu_only")] * uses_no_gpu,
        "metrics": [],
        "backtraces": target.borrows_code,
    }
    workload = target.workload.model_copy(update=changes | ({"repeats": repeats} if repeats else {}))
    return replace(target, workload=workload, commit=commit[:COMMIT_LENGTH])


def pair_targets(comparison: Comparison, targets: dict[str, Target]) -> list[ComparisonJob]:
    """Adds the targets of a revision to `targets`."""
    working = [target for target in targets.values() if not target.commit]
    if comparison.against:
        return list(_against(comparison, [t for t in working if t.workload.name == comparison.workload], targets))
    befores, afters = (
        [t for t in working if t.workload.name == name] for name in (comparison.before, comparison.after)
    )
    pairs = [(before, after) for before in befores for after in afters if before.device.name == after.device.name]
    if not pairs:
        raise InputError(
            f"comparison '{comparison.name}': its two workloads share no device. "
            "Run both on one device, or give both as traces; `gpuledger compare` takes any two results."
        )
    if jobs := [ComparisonJob(comparison, before, after) for before, after in pairs if _agree(before, after)]:
        return jobs
    raise InputError(f"comparison '{comparison.name}': its workloads have a parameter, but no value of it, in common.")


def _agree(before: Target, after: Target) -> bool:
    return all(after.variant.values.get(name, value) == value for name, value in before.variant.values.items())


def check_builds_in_place(workload: Workload) -> None:
    if _INSTALLS.search(" ".join(workload.build)):
        raise InputError(
            f"workload '{workload.name}': its `build` installs into the environment, which both sides share. "
            "Build in place, as `python setup.py build_ext --inplace` does; an editable install follows each side."
        )


def _against(comparison: Comparison, afters: list[Target], targets: dict[str, Target]) -> Iterator[ComparisonJob]:
    check_builds_in_place(workload := afters[0].workload)
    commit, tip = resolve_revision(Path(workload.workdir), comparison.against or "")
    for after in afters:
        before = at_commit(after, commit)
        yield ComparisonJob(comparison, targets.setdefault(before.name, before), after, tip)
