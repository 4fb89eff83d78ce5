"""Judges a result by its checks or gates. It reads what was built, whatever has become of the published copy."""

from typing import Any

from gpuledger.common.errors import InputError
from gpuledger.formats.analysis import failed_checks
from gpuledger.formats.reading import NO_ROWS, read_own_result
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.targets import Target


def check(result: Result) -> None:
    if found := problems(result, read_own_result(result.reports.opened() / result.json_name, NO_ROWS)):
        heading = "CHECKS" if isinstance(result, Target) else "GATES"
        raise InputError(
            "\n  ".join([f"{heading} FAILED; see {(result.result.path / result.report_name).absolute()}", *found])
        )


def problems(result: Result, content: Any) -> list[str]:
    """`content` is the result's analysis.json or comparison.json."""
    if not isinstance(result, Target):
        return [f"{gate['rule']}: {gate['reason']}" for gate in content["gates"] if not gate["passed"]]
    found = [f"{c['subject']} is {c['actual']}, expected {c['expected']} ({c['kind']})" for c in failed_checks(content)]
    errors = [measured["error"] for measured in content["metrics"] if measured["error"]]
    return found + [f"{error} Its log is in {result.result.logs}." for error in errors]
