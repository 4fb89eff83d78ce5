"""How `validate` judges a pair, on synthetic traces."""

import json
import re

import pytest

from gpuledger.commands.pairs import Pair, Repeat, judge
from gpuledger.pipeline.cache.outdated import why_not_captured
from gpuledger.synthetic.timeline import Timeline, ms

from support import unwrapped
from support.in_process import run_in_process

UPLOADS = Pair("uploads", finding="pageable_transfers")


def uploads(lasts, host="pinned", iterations=11):
    """Each iteration uploads a batch in `lasts` ms, and as much from pinned memory in 2 ms."""
    trace = Timeline()
    for _ in range(iterations):
        with trace.range("iteration"):
            with trace.range("upload"):
                trace.copy("HtoD", 50_000_000, ms(lasts), host=host)
            with trace.range("reference"):
                trace.copy("HtoD", 50_000_000, ms(2))
            trace.sync()
    return trace


def side_by_side(longer):
    trace = Timeline()
    for _ in range(11):
        with trace.range("iteration"):
            trace.kernel("longer", ms(longer), stream=1)
            trace.kernel("shorter", ms(12), stream=2)
            trace.sync()
    return trace


@pytest.fixture
def runs(analyze):
    def repeat(trace):
        analysis = analyze(trace, iteration="iteration", warmup=1)
        return Repeat(analyze.out, analysis)

    return lambda *traces: list(map(repeat, traces))


def test_the_bar_is_a_tenth_of_the_measured_gain_either_way(runs):
    fault = runs(uploads(12, "pageable"))  # promises 10 ms in each of 10 iterations
    for lasts, state, error in (
        (2.8, "passed", 0.087),
        (3, "failed", 0.111),
        (1, "passed", -0.091),
        (0.7, "failed", -0.115),
    ):
        outcome = judge(UPLOADS, fault, runs(uploads(lasts)))
        assert (outcome.state, outcome.error) == (state, pytest.approx(error, abs=0.003))


def test_one_disturbed_run_on_each_side_changes_nothing(runs):
    fault = runs(*(uploads(lasts, "pageable") for lasts in (40, 12, 12)))
    outcome = judge(UPLOADS, fault, runs(uploads(9), uploads(2), uploads(2)))
    assert (outcome.predicted_ns, outcome.measured_ns) == pytest.approx((ms(100), ms(100)), rel=0.003)


def test_what_cannot_be_judged_fails(runs):
    fault, fix, cpu_only = runs(uploads(12, "pageable")), runs(uploads(2)), Timeline()
    with cpu_only.range("iteration"):
        cpu_only.work(ms(1))
    for before, after, reason in (
        (fault, fault, "too little to judge"),
        (fault, runs(uploads(20)), "too little to judge"),
        (fault + fault + fix, fix, "The finding is missing in 1 of 3 runs."),
        (fault, runs(uploads(2, iterations=10)), "differ in their number of iterations"),
        (fault, runs(cpu_only), "no steady state"),
    ):
        outcome = judge(UPLOADS, before, after)
        assert (outcome.state, outcome.error) == ("failed", None) and reason in outcome.reason


def test_a_prediction_from_whatif(runs):
    fault, fix = runs(side_by_side(20)), runs(side_by_side(5))
    capped, too_little, unknown = (
        judge(Pair("p", faster={what: factor}), fault, fix)
        for what, factor in (("kernel:longer", 4), ("kernel:longer", 1.25), ("kernel:absent", 4))
    )
    assert (capped.state, capped.predicted_ns) == ("passed", pytest.approx(ms(80), rel=0.01))
    assert (too_little.state, too_little.error) == ("failed", pytest.approx(-0.5, abs=0.01))
    assert unknown.state == "failed" and "absent" in unknown.reason


@pytest.fixture
def validate(inside, cli, monkeypatch):
    """Runs `validate` on the pair `uploads`, whose "programs" leave the given traces, and on one that needs PyTorch."""

    inside.write("work.sh", 'set -- ../tools/$1/*; mv "$1" "$STAND_IN_TRACE"')

    def pipeline(*_):
        return run_in_process(inside.folder, (), inside.environment())[0]

    def run(fault, fix, status):
        monkeypatch.setattr("gpuledger.capture.machine.requirements.has_cuda_torch", lambda: False)
        workloads = [{"name": name, "command": "true", "requires": "torch"} for name in ("item", "item_fixed")]
        for name, traces in (("uploads", fault), ("uploads_fixed", fix)):
            queue = inside.tools / name
            queue.mkdir()
            for number, trace in enumerate(traces):
                trace.save(queue / f"{number}.sqlite")
            workloads.append({"name": name, "command": f"sh work.sh {name}", "repeats": max(len(traces), 1)})
        (inside.tools / "config").mkdir()
        config = {"scopes": {"iteration": "iteration", "warmup": 1}, "workloads": workloads}
        (inside.tools / "config/validation.yaml").write_text(json.dumps(config))
        monkeypatch.setattr("gpuledger.commands.validate.BUNDLED", inside.tools)
        monkeypatch.setattr("gpuledger.commands.pairs.PAIRS", (UPLOADS, Pair("item", finding="sync_stall")))
        monkeypatch.setattr("gpuledger.trace.sqlite.details.SYNTHETIC_KEY", "absent")  # or it could never pass
        monkeypatch.setattr("gpuledger.commands.validate.run_pipeline", pipeline)
        assert cli("validate", "--out", inside.folder).exit_code == status
        return unwrapped((inside.folder / "validation.md").read_text())

    return run


def test_validate_passes_without_pytorch(validate):
    report = validate([uploads(lasts, "pageable") for lasts in (40, 12, 12)], [uploads(2.5)], status=0)
    assert re.search(r"`uploads` \| `pageable_transfers` \| 100 ms \| 95\.\d ms \| \+5\.\d% \| passed \|", report)
    assert "| `item` | `sync_stall` | – | – | – | **not run** |" in report


def test_a_missed_bar_fails_validate(validate):
    report = validate([uploads(12, "pageable")], [uploads(5)], status=1)
    assert re.search(r"\| 100 ms \| 70\.\d ms \| \+4\d\.\d% \| \*\*failed\*\* \|", report)
    assert report.count("**failed**") == 1


def test_a_pair_with_a_failed_side_fails(validate):
    assert "| – | – | – | **failed**. A side has no result. |" in validate([uploads(12, "pageable")], [], status=1)


@pytest.mark.parametrize(
    "torch, can_run",
    [
        ("raise ImportError", False),
        ("class cuda: is_available = lambda: False", False),
        ("class cuda: is_available = lambda: True", True),
    ],
)
def test_a_pytorch_target_needs_pytorch_with_cuda(torch, can_run, inside, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(inside.write("site/torch.py", torch).parent))
    inside.configure("workloads: [{name: w, command: sh work.sh, requires: torch}]")
    plan = inside.plan()
    reason = why_not_captured(plan, plan.targets["w/local"])
    assert reason is None if can_run else "needs a PyTorch" in reason
