"""Fails the run when checks or gates did. It judges what was built, whatever has become of the published copy.

This is a stage of its own, because a failing job loses its outputs and the reports must stay to be read.
"""

from typing import Any

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json, write_atomically
from gpuledger.formats.analysis import failed_checks
from gpuledger.pipeline.publishing import passing_stamp
from gpuledger.pipeline.results import Result
from gpuledger.pipeline.targets import Target


def check(result: Result) -> None:
    if found := problems(result, read_json(result.reports.opened() / result.json_name)):
        heading = "CHECKS" if isinstance(result, Target) else "GATES"
        raise InputError("\n  ".join([f"{heading} FAILED; see {result.result.path / result.report_name}", *found]))
    write_atomically(result.result.checked, passing_stamp(result).encode())


def problems(result: Result, content: Any) -> list[str]:
    """`content` is the result's analysis.json or comparison.json."""
    if not isinstance(result, Target):
        return [f"{gate['rule']}: {gate['reason']}" for gate in content["gates"] if not gate["passed"]]
    found = [f"{c['subject']} is {c['actual']}, expected {c['expected']} ({c['kind']})" for c in failed_checks(content)]
    errors = [measured["error"] for measured in content["metrics"] if measured["error"]]
    return found + [f"{error} Its log is in {result.result.logs}." for error in errors]
