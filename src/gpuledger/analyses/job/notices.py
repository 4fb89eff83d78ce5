"""The ranks' warnings and checks, each said once and with the ranks that it concerns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuledger.analyses.job.identity import LONGEST_GAP_NS
from gpuledger.common.formatting import code, counted, duration, listed, numbers_in_words, sentence
from gpuledger.formats.analysis import Analysis, Check, ResultWarning, figure
from gpuledger.formats.communication import Job

MOST_NAMED = 3
UNLIKE_PACE = 1.2  # the ratio of two ranks' median iterations


class OfRanks(NamedTuple):
    ranks: list[int]  # those in one report
    analysis: Analysis


def _ranks(reports: Sequence[OfRanks]) -> list[int]:
    return sorted({rank for report in reports for rank in report.ranks})


def _in_words(reports: Sequence[OfRanks]) -> str:
    return numbers_in_words("rank", _ranks(reports))


def merged_warnings(reports: Sequence[OfRanks]) -> Iterator[ResultWarning]:
    alike: defaultdict[str, list[tuple[str, OfRanks]]] = defaultdict(list)
    for report in reports:
        for warning in report.analysis["warnings"]:
            alike[warning["code"]].append((warning["message"], report))
    for name, found in alike.items():
        (message, first), having = found[0], [report for _, report in found]
        if len({text for text, _ in found}) > 1:
            others = [report for report in having if report is not first]
            own = " ".join(text for text, report in found if report is first)
            message = f"{sentence(_in_words([first]))}: {own}" + (f" Likewise {_in_words(others)}." if others else "")
        elif len(having) < len(reports):
            message = f"{sentence(_in_words(having))}: {message}"
        yield ResultWarning(code=name, message=message)


def merged_checks(reports: Sequence[OfRanks]) -> Iterator[Check]:
    """Every failure, and of those that passed one of each subject."""
    seen = set[str]()
    for report in reports:
        for check in report.analysis["checks"]:
            if not check["passed"] or check["subject"] not in seen:
                seen.add(check["subject"])
                yield check | {"subject": f"{_in_words([report])}: {check['subject']}"}


def about_absent_ranks(job: Job) -> Iterator[ResultWarning]:
    for damaged in job["damaged"][:MOST_NAMED]:
        subject = code(damaged["file"]) + ("" if damaged["rank"] is None else f" (rank {damaged['rank']})")
        message = f"{subject} cannot be read, and is left out of all figures: {code(damaged['reason'], 400)}"
        yield ResultWarning(code="rank_damaged", message=message)
    if more := [damaged["file"] for damaged in job["damaged"][MOST_NAMED:]]:
        message = f"{counted(len(more), 'more report')} cannot be read: {listed(more[:10])}{', …' * (len(more) > 10)}."
        yield ResultWarning(code="rank_damaged", message=message)
    if job["missing"]:
        of = f", of {job['size']:,}" if job["size"] else ""
        message = f"There is no report for {numbers_in_words('rank', job['missing'])}{of}. Figures cover the rest."
        yield ResultWarning(code="ranks_missing", message=message)
    if job["not_traced"]:
        message = f"`trace_ranks` leaves out {numbers_in_words('rank', job['not_traced'])}. Figures cover the rest."
        yield ResultWarning(code="ranks_not_traced", message=message)
    if any(report["rank_from"] == "order" for report in job["ranks"]):
        message = (
            "Neither the traces nor their names give every rank, so some are numbered in the order of their names. "
            "To name them, put `rank0`, `rank1` and so on in the files' names."
        )
        yield ResultWarning(code="ranks_numbered", message=message)


def about_dates(job: Job) -> Iterator[ResultWarning]:
    errors = {own["rank"]: abs(own["clock"]["correction_ns"]) for own in job["ranks"]}
    if far := [rank for rank, error in errors.items() if error > LONGEST_GAP_NS]:
        message = (
            f"By its date, the capture of {numbers_in_words('rank', far)} lies up to {duration(max(errors.values()))} "
            "from the others. Its collectives fit theirs, so the date was taken to be wrong. If it is of another run "
            "of this program, no wait is real."
        )
        yield ResultWarning(code="dates_differ", message=message)


def about_loops(reports: Sequence[OfRanks]) -> Iterator[ResultWarning]:
    if message := _unlike_counts(reports) or _unlike_paces(reports):
        yield ResultWarning(code="loops_differ", message=message)


def _unlike_counts(reports: Sequence[OfRanks]) -> str | None:
    counts: defaultdict[int, list[OfRanks]] = defaultdict(list)
    for report in reports:
        counts[1 + max((one["index"] for one in report.analysis["iterations"]), default=-1)].append(report)
    # A capture that begins or ends in mid-step has one more or fewer.
    if max(counts) - min(counts) > 2 or (0 in counts and len(counts) > 1):
        extremes = (
            f"{counted(count, 'iteration')} on {_in_words(counts[count])}" for count in (max(counts), min(counts))
        )
        return f"The ranks' loops differ: {', and '.join(extremes)}. Summaries of iterations pool them all."
    return None


def _unlike_paces(reports: Sequence[OfRanks]) -> str | None:
    summaries = ((report.analysis["iteration_summary"], report) for report in reports)
    paces = {time: report for own, report in summaries if (time := figure(own and own["elapsed_ns"], "median"))}
    if paces and max(paces) > UNLIKE_PACE * min(paces):
        extremes = (f"{duration(time)} on {_in_words([paces[time]])}" for time in (max(paces), min(paces)))
        return f"The median iteration takes {', and '.join(extremes)}. Summaries of iterations pool all ranks."
    return None
