"""Which findings a report gives in full, and the words for what a finding is and where it lies."""

from collections.abc import Callable

from gpuledger.common.formatting import scope_label
from gpuledger.formats.analysis import OF_THE_WHOLE_RUN, Analysis, Finding, finding_title

LONGEST_PLACE = 120


def telling_findings(analysis: Analysis, count: int) -> tuple[list[Finding], list[Finding]]:
    """Those to give in full and the others, both in order. The first finding and the plan's go before larger gains."""
    findings, planned = analysis["findings"], [(step["code"], step["path"]) for step in analysis.get("plan", [])]

    def priority(at: int) -> tuple[bool, bool, int]:
        return at > 0, (findings[at]["code"], findings[at]["path"]) not in planned, -findings[at]["gain_ns"]

    order = sorted(range(len(findings)), key=priority)
    return [findings[at] for at in sorted(order[:count])], [findings[at] for at in sorted(order[count:])]


def title_in_a_sentence(finding: Finding) -> str:
    title = finding_title(finding)
    return title if title.startswith("GPU") else title[0].lower() + title[1:]


def _unscoped_place(finding: Finding) -> str:
    """Where a finding with an empty path lies."""
    is_outside = finding["evidence"].get("outside_ranges_ns", 0) * 2 > finding["gain_ns"]
    return "outside every range" if is_outside else "across many scopes"


def place(analysis: Analysis, finding: Finding, quote: Callable[[str], str] = str) -> str:
    """With a space before it. Empty where there are no scopes to choose from, or the finding is of the whole run."""
    if finding["path"]:
        return f" in {quote(scope_label(finding['path'], LONGEST_PLACE))}"
    return f" {_unscoped_place(finding)}" if analysis["scopes"] and finding["code"] not in OF_THE_WHOLE_RUN else ""
