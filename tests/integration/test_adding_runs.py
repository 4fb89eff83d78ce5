"""A comparison that cannot be decided gets more runs, or is timed without the profiler. The traces are synthetic."""

import json
from itertools import pairwise

import pytest

from gpuledger.synthetic.timeline import Timeline, ms

from support import codes

# Each capture takes the next of its side's traces. Without the profiler, it sleeps.
WORK = """
[ -n "$STAND_IN_TRACE" ] || { echo "$1" >> "$TMPDIR/unprofiled"; exec sleep "$(cat "$TMPDIR/$1.seconds")"; }
mv "$(ls "$TMPDIR/$1"-*.sqlite | head -1)" "$STAND_IN_TRACE"
"""
CONFIG = """
scopes: {iteration: step}
workloads: [{name: old, command: sh work.sh old, repeats: 3}, {name: new, command: sh work.sh new, repeats: 3}]
comparisons: [{name: c, before: old, after: new, fail_on: time+5%%, %s}]
"""


def prepare(project, old, new, keys="", calls=1):
    """`old` and `new` are the milliseconds of a step in each run. The old step makes `calls` launches."""
    project.write("work.sh", WORK)
    project.configure(CONFIG % keys)
    for side, times, count in (("old", old, calls), ("new", new, 1)):
        for number, time in enumerate(times):
            trace = Timeline()
            for _ in range(3):
                with trace.range("step"):
                    for _ in range(count):
                        trace.kernel("k", ms(time / count))
                    trace.sync()
            trace.save(project.tools / f"{side}-{number:02}.sqlite")


def sides_captured(project):
    return [capture["argv"][2] for capture in project.new_captures()]


def compared(project):
    return json.loads(project.text("comparisons/c/local/comparison.json"))


def test_runs_are_added_until_the_gate_is_decided_through_the_real_snakemake(project):
    prepare(project, [1.0, 1.01, 1.02, 1.0], [2.0, 2.01, 2.02, 2.2])
    project.configure((CONFIG % "").replace("repeats: 3", "repeats: 2"))
    said = project.snakemake("--resources", "mem_mb=99999", status=1)
    assert "comparison c/local: a gate is undecided, so each side gets 4 runs." in said
    captures = project.new_captures()
    assert [capture["argv"][2] for capture in captures] == ["old", "new"] * 4
    assert all(first["ended"] < second["started"] for first, second in pairwise(captures))
    (gate,) = compared(project)["gates"]
    assert (compared(project)["verdict"], compared(project)["after"]["runs"]) == ("slower", 4)
    assert not gate["passed"] and "undecided" not in gate
    assert "GATES FAILED" in project.snakemake(status=1) and project.new_captures() == []


def test_a_doubled_step_that_one_slow_run_hides_does_not_pass(project):
    prepare(project, [1.0, 1.01, 2.1, *[1.01] * 9], [2.0, 2.01, 2.02, *[2.2] * 9])
    assert (
        "gate time+5% FAILED. Over the allowance of 5%: +117" in project.build(status=1)
        and compared(project)["verdict"] == "slower"
    )


def test_noise_that_more_runs_even_out_passes(project):
    prepare(project, [1, 1, 1.3, 1.3, 1.3, 1.3], [1.3, 1.3, 1, 1.3, 1.3, 1.3])
    assert "gate time+5% passed" in project.build() and len(sides_captured(project)) == 12
    assert "Nothing to be done" in project.build()

    # After an edit, the runs that were added count no longer.
    prepare(project, [1] * 3, [1] * 3)
    project.write("model.py", "")
    project.build()
    assert (len(sides_captured(project)), compared(project)["before"]["runs"]) == (6, 3)


def test_at_the_cap_the_gate_fails_as_undecided(project):
    prepare(project, [1, 1, 2.1, 1], [2, 2, 2, 0.9], "max_repeats: 4")
    said = project.build(status=1)
    assert "gate time+5% FAILED. Undecided: +9" in said and "unless you raise `max_repeats`" in said
    assert len(sides_captured(project)) == 8 and compared(project)["gates"][0]["undecided"]


def test_a_side_that_was_captured_alone_is_captured_again_with_the_other(project):
    prepare(project, [1] * 10, [1] * 7)
    project.build("old")
    assert "Capturing old/local again: both sides of a comparison are captured together." in project.build()
    assert sides_captured(project) == ["old"] * 3 + ["old", "new"] * 3
    project.configure((CONFIG % "").replace("repeats: 3", "repeats: 4"))
    project.build()
    assert sides_captured(project) == ["old", "new"]
    assert "not_captured_together" not in codes(compared(project)["warnings"])


@pytest.mark.parametrize(
    ("seconds", "verdict", "status"), [((0.8, 0.01), "faster", 0), ((0.01, 0.8), "inconclusive", 1)]
)
def test_a_gain_that_fewer_traced_calls_could_explain_is_timed_without_the_profiler(project, seconds, verdict, status):
    prepare(project, [2, 2.01, 2.02], [1, 1.01, 1.02], "max_repeats: 3", calls=200)
    for side, own in zip(("old", "new"), seconds, strict=True):
        (project.tools / f"{side}.seconds").write_text(str(own))
    assert "timed without the profiler too" in project.build(status=status)
    assert (project.tools / "unprofiled").read_text().split() == sides_captured(project) == ["old", "new"] * 3
    comparison = compared(project)
    assert (comparison["verdict"], len(comparison["timing"]["unprofiled"]["after_runs_ns"])) == (verdict, 3)
    assert ("under the profiler, but not without it" in comparison["headline"]) == bool(status)


def test_a_gain_with_as_many_calls_is_not(project):
    prepare(project, [2, 2.01, 2.02], [1, 1.01, 1.02])
    assert "). Faster." in project.build() and not (project.tools / "unprofiled").exists()
