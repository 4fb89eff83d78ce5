"""What a comparison says first, each scope's own verdict, and the gates on every scope."""

import copy
import itertools
import json
from random import Random

import pytest

from gpuledger.comparison.build import compare_runs
from gpuledger.synthetic.timeline import Timeline, ms

from support import codes, message, plain
from support.commits import analysis_text, staged
from support.torch_trace import training as torch_training

NUMBERS = itertools.count(1)


def side(count=3, **stages):
    runs = [json.loads(analysis_text(slowness, **stages)) for slowness in (1, 1.002, 0.998)[:count]]
    for run in runs:
        run["provenance"]["profiled_wall_ns"] = next(NUMBERS)
    return runs


def compared(*gates, count=3, **after):
    return compare_runs(side(count), side(count, **after), gates, 0.02)


@pytest.fixture
def folder(tmp_path, compare):
    """Of a comparison in which `decode` and the kernel are slower, and `save` is as it was."""
    sides = [[], []]
    for files, runs in zip(sides, (side(), side(decode=12, gemm=21)), strict=True):
        for run in runs:
            files.append(file := tmp_path / f"{next(NUMBERS)}.json")
            file.write_text(json.dumps(run))
    compare(*sides, fail_on=["time+10%@*"])
    return tmp_path / "comparison"


@pytest.mark.parametrize(
    ("after", "headline"),
    [
        (
            {"decode": 12},
            "The median iteration took 2.9% longer (70.0 ms → 72.0 ms), mostly in `step.decode` (+20.0%). Slower.",
        ),
        (
            {"gemm": 10},
            "The median iteration took 14.3% less time (70.0 ms → 60.0 ms), mostly in `step.forward` (-50.0%). Faster.",
        ),
        (
            {"decode": 11, "save": 19.5},
            "`step.decode` took 10.0% longer (10.0 ms → 11.0 ms), and `step.save` took 2.5% less time "
            "(20.0 ms → 19.5 ms). Unchanged for the loop as a whole (+0.7%).",
        ),
        (
            {"decode": 12, "gemm": 10},
            "The median iteration took 11.4% less time (70.0 ms → 62.0 ms), mostly in `step.forward` (-50.0%); "
            "but `step.decode` took 20.0% longer (10.0 ms → 12.0 ms). Faster.",
        ),
        (
            {"save": 0, "extra": 23},
            "The median iteration took 4.3% longer (70.0 ms → 73.0 ms). Slower.",
        ),  # also renamed
        ({}, "The median iteration took about as long (70.0 ms → 70.0 ms, +0.0%). Unchanged."),
        (
            {"extra": 7},
            "The median iteration took 10.0% longer (70.0 ms → 77.0 ms), mostly in `step.extra` (new). Slower.",
        ),
        (
            {"load": 27, "save": 34, "count": 1},
            "The median iteration took 30.0% longer (70.0 ms → 91.0 ms), mostly in `step.save` (+70.0%) "
            "and `step.load` (+35.0%). Inconclusive: a side has only one run.",
        ),
    ],
)
def test_the_news_comes_before_the_verdict(after, headline):
    assert compared(**after)["headline"] == headline


def test_the_stage_comes_before_the_timings(folder):
    for name, stage in (("summary.md", "  step.decode, in the loop"), ("comparison.md", "  step.decode\n")):
        text = plain((folder / name).read_text())
        assert text.index(stage) < text.index("  Median iteration\n")


def test_each_scope_and_kernel_has_its_own_verdict(folder, cli):
    save, decode = (cli("show", folder, "--scope", name, "--json").answer for name in ("save", "decode"))
    assert (save["scope_verdict"], save["scope_change"]) == ("unchanged", 0) and "Slower" not in save["headline"]
    assert decode["scope_verdict"] == "slower" and decode["scope_interval"][0] < 0.2 < decode["scope_interval"][1]
    assert "It took 20.0% longer (10.0 ms → 12.0 ms). Slower." in cli("show", folder, "--scope", "decode").output
    assert "how long it waits" in cli("show", folder, "--scope", "log").output
    kernel = cli("show", folder, "--kernel", "gemm", "--json").answer
    assert (kernel["kernel_verdict"], kernel["kernel_change"]) == ("slower", 0.05)


def test_a_query_on_a_comparison_and_its_sides(folder, cli, refusal):
    def rows(sql):
        return cli("query", folder, sql, "--json").answer["rows"]

    slower = "FROM scopes WHERE verdict = 'slower' AND NOT only_waits AND len(path) = 2 ORDER BY change DESC"
    assert rows(f"SELECT scope, round(change_ns / 1e6), before_kernel_count {slower}") == [
        ["step.decode", 2, 0],
        ["step.forward", 1, 1],
    ]
    assert rows("SELECT rule, passed FROM gates") == [["time+10%@*", False]]
    assert rows("SELECT a.cumulative_ns - b.cumulative_ns FROM after_kernels a JOIN before_kernels b USING (name)") == [
        [ms(6)]
    ]
    tables = {name: rows(f"FROM {name}") for (name,) in rows("SHOW TABLES") if "_" not in name}
    assert [name for name, own in tables.items() if not own] == ["modules", "operators", "shapes", "sources"]
    assert "The nearest is `scopes`" in refusal("query", folder, "FROM scope", "--json")


@pytest.mark.parametrize(
    ("gate", "after", "failing"),
    [
        ("time+10%", {"decode": 12}, None),
        ("time+10%@*", {"decode": 12}, "+20.0% for `step.decode` (slower)"),
        ("time+10%@*", {"decode": 10.5}, None),
        ("time+10%@*", {"gemm": 24}, "+20.0% for `step.forward` (slower), of"),
        ("time+10%@*", {"extra": 14}, "+20.0% for `step` (slower)"),
        ("time+10%@*", {"setup": 100}, "+23.8% for the whole run (slower)"),
        ("time+10%@*", {"steps": 9}, None),
        ("time+10%@*", {"count": 1}, "at least two runs"),
        ("transfer_count@*", {"copies": 2}, "Over the allowance: in `step.log`, 1 became 2 per iteration"),
        ("transfer_count+6@*", {"copies": 2}, None),
    ],
)
def test_a_gate_on_every_scope(gate, after, failing):
    (result,) = compared(gate, **after)["gates"]
    assert result["passed"] == (failing is None) and (failing or "") in result["reason"]


def test_a_scope_that_only_waits_longer_fails_no_gate_on_every_scope(analyze):
    def runs(prepare):
        for noise in (1, 1.002, 0.998):
            trace = Timeline()
            for _ in range(5):
                with trace.range("step"):
                    with trace.range("forward"):
                        trace.kernel("sgemm", ms(20 * noise))
                    with trace.range("prepare"):
                        trace.work(ms(prepare))
                    with trace.range("log"):
                        trace.sync()
            yield analyze(trace, iteration="step", reports=False)

    gates = compare_runs(list(runs(15)), list(runs(5)), ["time+10%@log", "time+10%@*"], 0.02)["gates"]
    assert [gate["passed"] for gate in gates] == [False, True]


def test_many_noisy_scopes_share_the_risk_of_a_false_alarm(analyze):
    trace, chance = Timeline(), Random(5)
    for _ in range(3):
        with trace.range("step"):
            for number in range(30):
                with trace.range(f"stage {chr(65 + number)}"):
                    trace.work(ms(1))
    run = analyze(trace, iteration="step", reports=False)

    def noisy(slowed=1):
        own = run | {
            "scopes": copy.copy(run["scopes"]),
            "provenance": run["provenance"] | {"profiled_wall_ns": next(NUMBERS)},
        }
        for at, scope in enumerate(own["scopes"][1:], 1):
            time = round(ms(1) * chance.lognormvariate(0, 0.08) * (slowed if at == 7 else 1))
            own["scopes"][at] = scope | {"per_iteration": scope["per_iteration"] | {"host_ns": time}}
        return own

    def gate(slowed=1, runs=3):
        before, after = ([noisy(factor) for _ in range(runs)] for factor in (1, slowed))
        return compare_runs(before, after, ["time+10%@*"], 0.02)["gates"][0]

    gates = [gate() for _ in range(60)]
    assert sum(not own["passed"] for own in gates) <= 3 and sum("wants_runs" in own for own in gates) > 30
    assert not any(gate(1.3, runs=12)["passed"] for _ in range(5))


def window(turns, gemm=2, pause=0):
    trace = Timeline()
    for _ in range(turns):
        trace.kernel("sgemm", ms(gemm))
        trace.kernel("relu", ms(gemm / 2))
        trace.sync()
        trace.work(ms(pause))
    return trace


@pytest.mark.parametrize(
    ("after", "opening"),
    [
        (window(80, pause=0.75), "The side after did 20.0% less work in about the same time"),
        (window(50), "The side after did 50.0% less work: "),
        (window(50, gemm=4), "The whole run took about as long"),
        (window(100, gemm=1), "The whole run took 49."),
    ],
    ids=["a slower window", "a shorter run", "larger batches", "faster kernels"],
)
def test_less_work_is_no_gain(analyze, after, opening):
    comparison = compare_runs([analyze(window(100), reports=False)], [analyze(after, reports=False)], (), 0.02)
    assert comparison["headline"].startswith(opening)
    assert ("different_work" in codes(comparison["warnings"])) == opening.startswith("The side after")


def test_imported_traces_that_were_traced_with_other_options(analyze, tmp_path):
    def warnings(*traces):
        before, after = ([analyze(trace, reports=False)] for trace in traces)
        return compare_runs(before, after, (), 0.02)

    with_os_calls = staged()
    with_os_calls.host_event("OSRT_API", "poll", 0, ms(1))
    assert "nothing before, OS calls after" in message(warnings(staged(), with_os_calls), "different_flags")
    assert "different_flags" not in codes(warnings(staged(), staged(decode=12))["warnings"])
    rich = torch_training().save(tmp_path / "rich.json")
    light = json.loads(rich.read_text())
    light["traceEvents"] = [event for event in light["traceEvents"] if event.get("cat") != "python_function"]
    (tmp_path / "light.json").write_text(json.dumps(light))
    assert "stacks after" in message(warnings(tmp_path / "light.json", rich), "different_flags")
