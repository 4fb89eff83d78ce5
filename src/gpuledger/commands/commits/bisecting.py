"""`gpuledger bisect`. It keeps no state: after an interrupt it makes the same choices again, from cached captures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from gpuledger.capture.revisions.ranges import all_between, described, first_parents, fork_point, parents_of
from gpuledger.commands.commits.bench import Bench, Captured
from gpuledger.commands.commits.comparing import CommitRuns, compare_commits
from gpuledger.common.errors import InputError, WorkloadError
from gpuledger.common.formatting import code, counted
from gpuledger.common.messages import say
from gpuledger.comparison.build import compare_runs
from gpuledger.comparison.gates import scope_of, why_undecidable
from gpuledger.comparison.scope_stats import Sides
from gpuledger.comparison.timing import FEWEST_RUNS, LATER_RISK, MAIN_RISK
from gpuledger.config.gates import parse_gate
from gpuledger.config.model import DEFAULT_MARGIN, MOST_ADDED_RUNS, MOST_REPEATS
from gpuledger.formats.filenames import COMPARISON_REPORT
from gpuledger.formats.history import Bisected, Probe
from gpuledger.history.records import SHORT, conditions_of
from gpuledger.history.search import (
    Outcome,
    Regression,
    Series,
    has_grown,
    judge,
    moved_between,
    narrowed,
    proven_only,
    regressions,
)
from gpuledger.history.series import series_of
from gpuledger.pipeline.plan.targets import Target
from gpuledger.report.terminal import verdict_lines


class Look(NamedTuple):
    runs: int
    risk: float
    is_last: bool


def _looks(target: Target) -> Iterator[Look]:
    """As for an undecided gate, the runs are doubled, and each further look takes less risk."""
    runs, risk = min(target.workload.repeats, MOST_REPEATS // 2), MAIN_RISK
    while runs < MOST_ADDED_RUNS:
        yield Look(runs, risk, False)
        runs, risk = min(max(2 * runs, FEWEST_RUNS), MOST_ADDED_RUNS), LATER_RISK
    yield Look(runs, risk, True)


@dataclass
class Search:
    """On one target."""

    bench: Bench
    target: Target
    captured: dict[str, Captured] = field(default_factory=dict)
    probes: dict[str, tuple[Outcome, float | None]] = field(default_factory=dict)  # and the change from the good end

    def have(self, runs: int, *commits: str) -> bool:
        """Captures what is missing of so many runs. False if a commit has none that can be used."""
        known = {commit: self.captured[commit] for commit in commits if commit in self.captured}
        if any(own.reason for own in known.values()):
            return False
        if wanted := [c for c in commits if c not in known or len(known[c].runs) < runs]:
            self._capture(runs, wanted, anew=self.bench.forceall and known.keys().isdisjoint(wanted))
        return not any(self.captured[commit].reason for commit in commits)

    def _capture(self, runs: int, commits: Sequence[str], anew: bool) -> None:
        found = self.bench.capture({(self.target, commit): runs for commit in commits}, anew=anew)
        self.captured |= {commit: own for (_, commit), own in found.items()}

    def series(self, commit: str, first: int = 0) -> Series:
        return series_of(self.captured[commit].runs[first:], is_thorough=True)

    def sides(self, good: str, bad: str) -> Sides:
        return Sides(self.captured[good].runs, self.captured[bad].runs)

    def why_not_comparable(self, good: str, other: str) -> str | None:
        sides = self.sides(good, other)
        if len({(made.get("GPU"), made.get("driver")) for made in map(conditions_of, sides.runs) if "GPU" in made}) > 1:
            return "they ran on different GPUs or drivers"
        return why_undecidable(sides)

    def between_ends(self, rules: Sequence[str]) -> Regression | None:
        good, bad = self.bench.old, self.bench.new
        for look in _looks(self.target):
            self._check_ends(look.runs)
            old, new, sides = self.series(good), self.series(bad), self.sides(good, bad)
            if not rules:
                found = regressions(old, new, look.risk)
                if not found or found[0].is_proven or look.is_last:
                    return next(iter(proven_only(found, old)), None)
                continue
            analyses = ([run.analysis for run in side] for side in sides)
            results = compare_runs(next(analyses), next(analyses), rules, DEFAULT_MARGIN, look.risk)["gates"]
            for result in (own for own in results if not own["passed"] and ("undecided" not in own or look.is_last)):
                gate = parse_gate(result["rule"])
                found = (
                    [] if "undecided" in result else regressions(old, new, look.risk, gate, scope_of(gate, sides.runs))
                )
                if not found:
                    raise InputError(
                        f"The gate {code(gate.rule)} finds no regression between the two ends. {result['reason']}"
                    )
                return found[0]
            if all(own["passed"] and "wants_runs" not in own for own in results):
                break
        return None

    def _check_ends(self, runs: int) -> None:
        ends = self.bench.old, self.bench.new
        if not self.have(runs, *ends):
            commit, own = next((commit, own) for commit in ends if (own := self.captured[commit]).reason)
            raise (WorkloadError if own.has_crashed else InputError)(
                f"{self.target.name} has no result at {commit[:SHORT]}, an end of the range: {own.reason}\n"
                "Choose ends that run."
            )
        if len({self.captured[end].runs[0].analysis["provenance"].get("pipeline_id") for end in ends}) > 1:
            say("Capturing both ends again: the cached runs were made at different times.")
            self._capture(runs, ends, anew=True)
            self._check_still_run(*ends)
        if cause := self.why_not_comparable(*ends):
            raise InputError(f"The ends cannot be compared: {cause}.")

    def probe(self, regression: Regression, good: str, commit: str, bad: str) -> Outcome:
        outcome, change, key = self._judged(regression, good, commit, bad), None, regression.key
        own = self.captured.get(commit, Captured())
        if outcome != "failed":
            change = moved_between(key, self.series(good), self.series(commit)).change
        self.probes[commit] = outcome, change
        detail = (
            own.reason
            or f"{key.words} {'changed' if change is None else f'{change:+.1%}'}, in {counted(len(own.runs), 'run')}"
        )
        say(f"{commit[:SHORT]} {'is skipped' if outcome == 'failed' else f'is {outcome}'}: {detail}")
        return outcome

    def _judged(self, regression: Regression, good: str, commit: str, bad: str) -> Outcome:
        for look in _looks(self.target):
            if not self.have(look.runs, commit, good, bad):
                self._check_still_run(good, bad)
                return "failed"
            probed = self.series(commit)
            if cause := self.why_not_comparable(good, commit) or (
                regression.key not in probed and f"it lacks {regression.key.words}"
            ):
                self.captured[commit].reason = cause
                return "failed"
            outcome = judge(regression, self.series(good), probed, self.series(bad), look.risk, look.is_last)
            if outcome != "undecided":
                return outcome
        return "undecided"

    def _check_still_run(self, *commits: str) -> None:
        for commit in commits:
            if reason := self.captured[commit].reason:
                raise WorkloadError(
                    f"{commit[:SHORT]} ran before, and has now failed: {reason}\nRun the same command to go on."
                )

    def narrow(self, regression: Regression, good: str, bad: str) -> tuple[str, str]:
        """Along first parents, and then into the branch of a merge. A branch is held to the commit where it began."""
        repository, key = self.bench.repository, regression.key
        line = first_parents(repository, good, bad)
        before, first = narrowed(line, lambda commit: self.probe(regression, good, commit, bad))
        parents = parents_of(repository, first)
        if line.index(first) - line.index(before) > 1 or len(parents) < 2:
            return before, first
        step = moved_between(key, self.series(before), self.series(first))
        for tip in (parent for parent in parents if parent != before):
            base = fork_point(repository, before, tip)
            if base and base != tip and (inner := self._in_branch(regression, step.after - step.before, base, tip)):
                return self.narrow(inner, base, tip)
        return before, first

    def _in_branch(self, regression: Regression, step: float, base: str, tip: str) -> Regression | None:
        """None if the branch by itself lacks the regression, which then comes from merging it."""
        key = regression.key
        for look in _looks(self.target):
            can_run = self.have(look.runs, base, tip)
            if not can_run or self.why_not_comparable(base, tip) or not all(key in self.series(c) for c in (base, tip)):
                self.probes[tip] = "failed", None
                return None
            old, new = self.series(base), self.series(tip)
            moved = moved_between(key, old, new)
            has_it = moved.after - moved.before > step / 2
            if has_it and has_grown(key, old[key]["runs"], new[key]["runs"], look.risk):
                self.probes[tip] = "bad", moved.change
                return regression._replace(moved=moved, limit=(moved.before + moved.after) / 2)
            if not has_it and has_grown(key, new[key]["runs"], [run + step for run in old[key]["runs"]], look.risk):
                self.probes[tip] = "good", moved.change
                return None
        self.probes[tip] = "undecided", None
        return None

    def confirmed(self, regression: Regression, before: str, after: str) -> tuple[bool, int]:
        """Whether new runs of the two, in alternation, show the step; and the first of those runs.

        The runs that led here were made at different times, and were chosen for what they showed.
        """
        key, are_ends = regression.key, (before, after) == (self.bench.old, self.bench.new)
        if are_ends or not key.is_time:
            return True, 0
        first = max(len(self.captured[commit].runs) for commit in (before, after))
        for look in _looks(self.target):
            self.have(first + look.runs, before, after)
            self._check_still_run(before, after)
            old, new = (self.series(commit, first)[key]["runs"] for commit in (before, after))
            if has_grown(key, old, new, look.risk):
                return True, first
            if max(new) < (1 + DEFAULT_MARGIN) * median(old):
                break
        return False, first


def find_first_bad(bench: Bench, rules: Sequence[str]) -> tuple[Bisected, list[str]]:
    for rule in rules:
        parse_gate(rule)
    if bench.old == bench.new:
        raise InputError("Both ends of the range are the same commit. Write GOOD..BAD, as in v1.2..HEAD.")
    searches = [Search(bench, target) for target in bench.targets]
    found = [(search, own) for search in searches if (own := search.between_ends(rules))]
    if not found:
        nothing = "No gate fails" if rules else "No regression is proven"
        headline = f"{nothing} between {bench.old[:SHORT]} and {bench.new[:SHORT]}, so there is nothing to bisect."
        return _answer(searches[0], None, headline, None, [], bench.old, bench.new, 0)
    search, regression = max(found, key=lambda own: (own[1].key.is_time, own[1].share))
    say(f"Following {regression.moved.in_words(regression.key)}{f' on {search.target.name}' * (len(searches) > 1)}.")
    before, after = search.narrow(regression, bench.old, bench.new)
    is_real, first = search.confirmed(regression, before, after)
    between = all_between(bench.repository, before, after)
    # Of a merge, the branches that were seen to be good are no candidates.
    cleared = {
        c
        for tip in between
        if search.probes.get(tip, ("",))[0] == "good"
        for c in all_between(bench.repository, before, tip)
    }
    candidates = [commit for commit in between if commit not in cleared]
    moved = moved_between(regression.key, search.series(before, first), search.series(after, first))
    step, subject = moved.in_words(regression.key), code(described(bench.repository, [after])[after]["subject"], 72)
    is_known = is_real and len(candidates) == 1
    if is_known:
        headline = f"The first bad commit is {after[:SHORT]} {subject}: {step}."
        if 0 < (part := (moved.after - moved.before) / (regression.moved.after - regression.moved.before)) < 0.75:
            headline += f" That is {part:.0%} of the regression; `gpuledger history` shows the rest."
    elif is_real:
        headline = (
            f"The first bad commit is one of {len(candidates):,}, which failed or could not be told apart. "
            f"From {before[:SHORT]} to {after[:SHORT]}: {step}."
        )
    else:
        headline = (
            f"No single commit is proven bad. The search ended at {after[:SHORT]} {subject}, "
            f"where new runs show {step}. The regression may be a creep, or the machine drifted; "
            "`gpuledger history` shows the curve."
        )
    return _answer(search, regression, headline, after if is_known else None, candidates, before, after, first)


def _answer(
    search: Search,
    regression: Regression | None,
    headline: str,
    first_bad: str | None,
    candidates: list[str],
    before: str,
    after: str,
    first: int,
) -> tuple[Bisected, list[str]]:
    """With the comparison of `before` and `after`, by their runs from `first` on."""
    bench, captured = search.bench, search.captured
    old, new = (CommitRuns(c, captured[c].folder or bench.project, captured[c].runs, first) for c in (before, after))
    folder, comparison = compare_commits(bench.folder_of(search.target), "bisect", old, new)
    commits, probes = described(bench.repository, list({*search.probes, *candidates})), []
    for commit, (outcome, change) in search.probes.items():
        own = captured.get(commit, Captured())
        probes.append(Probe(**commits[commit], outcome=outcome, runs=len(own.runs), change=change, reason=own.reason))
    content = Bisected(
        answer_version=1,
        headline=headline + " (synthetic)" * comparison["synthetic"],
        synthetic=comparison["synthetic"],
        first_bad=first_bad,
        candidates=candidates,
        skipped=[probe["commit"] for probe in probes if probe["outcome"] == "failed"],
        target=search.target.name if regression else None,
        followed=regression.key.figure if regression else None,
        probes=probes,
        comparison=str(folder),
    )
    lines = [content["headline"]]
    for commit in candidates[:20] if len(candidates) > 1 else ():
        lines.append(f"  {commit[:SHORT]} {search.probes.get(commit, ('untried',))[0]:9} {commits[commit]['subject']}")
    lines += [f"{before[:SHORT]} against {after[:SHORT]}:", *(f"  {line}" for line in verdict_lines(comparison))]
    return content, [*lines, f"Comparison: {folder / COMPARISON_REPORT}"]
