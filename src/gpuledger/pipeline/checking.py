"""Fails the run when checks or gates did.

This is a stage of its own, because a failing job loses its outputs and the reports must stay to be read.
"""

from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.files import read_json
from gpuledger.model import Analysis, failed_checks
from gpuledger.outputs import ANALYSIS, COMPARISON, COMPARISON_REPORT, REPORT
from gpuledger.pipeline.plan import Pairing
from gpuledger.pipeline.status import reporting
from gpuledger.pipeline.targets import Target


def check_target(target: Target, stamp: Path, log: Path) -> None:
    with reporting(target.name, log):
        analysis: Analysis = read_json(target.folder / ANALYSIS)
        problems = [
            f"{c['subject']} is {c['actual']}, expected {c['expected']} ({c['kind']})" for c in failed_checks(analysis)
        ]
        for file, measured in zip(target.metric_files, analysis["metrics"], strict=True):
            if measured["error"]:
                problems.append(f"{measured['error']} Its log is in {target.raw / 'logs'}.")
                file.unlink(missing_ok=True)  # so that the next run tries again
        if problems:
            raise InputError("\n  ".join([f"CHECKS FAILED; see {target.folder / REPORT}", *problems]))
        stamp.touch()


def check_gates(pairing: Pairing, stamp: Path, log: Path) -> None:
    with reporting(f"comparison {pairing.name}", log):
        failed = [
            f"{gate['rule']}: {gate['reason']}"
            for gate in read_json(pairing.folder / COMPARISON)["gates"]
            if not gate["passed"]
        ]
        if failed:
            raise InputError("\n  ".join([f"GATES FAILED; see {pairing.folder / COMPARISON_REPORT}", *failed]))
        stamp.touch()
