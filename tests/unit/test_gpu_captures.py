"""Our own targets, as captured on an H100."""

import pytest

from gpuledger.analyses.quality.expectations import expectation_checks
from gpuledger.config.load import parse_config

from support import ROOT, codes

CAPTURES = ROOT / "tests" / "captures"


@pytest.mark.parametrize("capture", sorted(CAPTURES.glob("*.sqlite")), ids=lambda path: path.stem)
def test_each_holds_what_its_target_declares(capture, analyze):
    declared = parse_config({"workloads": [{"name": "w", "builtin": capture.stem}]}, "test").workloads[0]
    result = analyze(capture, iteration="iteration", warmup=1)
    checks = expectation_checks(result, declared.expect)
    assert checks and [check for check in checks if not check["passed"]] == []
    assert (result["warnings"], result["provenance"]["gpus"]) == ([], [{"name": "NVIDIA H100 80GB HBM3"}])


def test_call_stacks_lead_into_the_interpreter(analyze):
    (stack,) = analyze(CAPTURES / "who_launched.sqlite")["kernels"][0]["stacks"]
    assert stack["count"] == 20 and "launch_kernel" in stack["frames"][0] and "Py_RunMain" in stack["frames"]


def test_many_copies_are_found(analyze):
    first = analyze(CAPTURES / "many_copies.sqlite", iteration="iteration", warmup=1)["findings"][0]
    assert (first["code"], first["path"]) == ("small_transfers", ["iteration", "read boxes"])


def test_waiting_for_kernels_launched_from_the_device_is_no_stall(analyze):
    """The GPU runs two 5 ms children in each sync. nsys records neither, so it looks idle."""
    result = analyze(CAPTURES / "device_launch.sqlite", iteration="iteration", warmup=1)
    assert codes(result["findings"]) == ["startup_cost"]
    assert "for GPU work that was not recorded" in analyze.report and "start with the kernel" not in analyze.report
