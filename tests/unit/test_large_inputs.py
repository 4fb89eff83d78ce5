"""What gpuledger does differently for a large or awkward input must not change the result."""

import json
import tracemalloc
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

import gpuledger
from gpuledger.attribution.attribute import attribute
from gpuledger.columns.lazy import lazy_table
from gpuledger.config.analysis import Scopes
from gpuledger.formats.reading import NO_ROWS, TO_COMPARE, read_own_result
from gpuledger.synthetic.timeline import Timeline, ms, us
from gpuledger.trace.model import Ranges
from gpuledger.trace.reading import read_trace

from support import ROOT, codes, scope
from support.project import small_trace
from support.torch_trace import TorchTrace

CAPTURES = sorted((ROOT / "tests/captures").glob("*.sqlite"))


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.stem)
def test_a_column_at_a_time_gives_the_same_analysis(capture, tmp_path, monkeypatch):
    in_memory = gpuledger.analyze(capture, tmp_path / "a", find_iterations=True)
    monkeypatch.setattr("gpuledger.attribution.ledger.MANY_EVENTS", 0)
    monkeypatch.setattr("gpuledger.store.tables.MOST_READ_AT_ONCE", 0)
    monkeypatch.setattr("gpuledger.store.tables.ROWS_A_GROUP", 100)
    assert gpuledger.analyze(capture, tmp_path / "b", find_iterations=True) == in_memory


def test_two_threads_give_the_same_findings_as_one(tmp_path, monkeypatch):
    capture = ROOT / "tests/captures/many_copies.sqlite"
    in_turn = gpuledger.analyze(capture, tmp_path / "a", iteration="iteration")
    monkeypatch.setattr("gpuledger.diagnosis.describing.ROWS_AT_ONCE", 0)
    assert in_turn["findings"] and gpuledger.analyze(capture, tmp_path / "b", iteration="iteration") == in_turn


def test_a_lazy_table_fetches_only_what_is_used_and_again_once_released():
    fetched, given = [], ["start", "end", "thread", "name", "style", "is_cut"]
    table = lazy_table(Ranges, 5, given, lambda name: fetched.append(name) or np.arange(5) * 10)
    rows = np.array([3, 1])
    part = table.take(rows)
    rows[:] = 0
    assert (len(part), part.start.tolist(), table.start[4], fetched) == (2, [30, 10], 40, ["start"])
    assert table.take(table.start > 99).end.dtype == np.int64 and fetched == ["start"]
    table.release()
    assert table.take(slice(3, None)).start.tolist() == [30, 40] and fetched == ["start", "start"]
    changed = replace(table, end=np.ones(5))
    assert type(changed) is Ranges and changed.payload.tolist() == [""] * 5 and "payload" not in changed.given_columns()


def test_memory_does_not_grow_with_the_requests_that_are_open_at_once(tmp_path):
    def peak(open_at_once):
        trace = Timeline()
        for _ in range(2_000):
            trace.event("request", trace.now, trace.now + open_at_once * us(5))
            trace.kernel("serve")
        recorded = read_trace([trace.save(tmp_path / "t.sqlite")])
        tracemalloc.start()
        ledger = attribute(recorded, Scopes())
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert ledger.scopes.paths == [[], ["request"]] and set(ledger.operations.scope) == {1}
        return most

    assert peak(1_000) < 2 * peak(10)


def test_pytorchs_annotations_that_cross_are_siblings_and_nested_ones_stay_nested(analyze, tmp_path):
    trace = TorchTrace()
    with trace.annotation("layer"), trace.annotation("layer"):
        trace.kernel("norm", ms(1))
    for _ in range(4):
        trace.add("user_annotation", "request", trace.now - 1_000, trace.now + us(250), {})
        trace.kernel("serve", us(50))
        trace.work(us(100))
    result = analyze(trace.save(tmp_path / "t.json"))
    assert [own["path"] for own in result["scopes"] if own["self"]["kernel_count"]] == [["layer", "layer"], ["request"]]
    assert scope(result, "request")["self"]["kernel_count"] == 4 and "interleaved_ranges" in codes(result["warnings"])


def test_a_change_deeper_than_pythons_stack_is_named(analyze, tmp_path):
    folders = []
    for lasts in (ms(100), ms(200)):
        trace = Timeline()
        with ExitStack() as ranges:
            for level in range(1_100):
                ranges.enter_context(trace.range("ab"[level % 2] if level < 1_099 else "innermost"))
            trace.kernel("work", lasts)
        analyze(trace, reports=False)
        folders.append(analyze.folder)
    assert "innermost` (+" in gpuledger.compare(*folders, tmp_path / "comparison")["headline"]


def test_a_result_read_by_lines_is_the_whole_json_or_the_part_that_is_needed(analyze):
    analyze(small_trace(), iteration="iteration")
    file = analyze.out / "analysis.json"
    whole = json.loads(file.read_text())
    assert read_own_result(file) == whole and list(read_own_result(file)) == list(whole)
    cut = read_own_result(file, TO_COMPARE)
    assert [own["total"] for own in cut["scopes"]] == [own["total"] for own in whole["scopes"]]
    assert "kernels" not in cut["scopes"][0] and "critical_path" not in cut
    assert read_own_result(file, NO_ROWS)["provenance"] == whole["provenance"]


def test_an_edited_result_compares_as_the_written_one_does(analyze, tmp_path):
    """The first is read in part, and the second whole."""
    analyze(small_trace(), iteration="iteration")
    before = analyze.out
    analyze(ROOT / "tests/captures/many_copies.sqlite", iteration="iteration")
    in_part = gpuledger.compare(before, analyze.out, tmp_path / "c")
    for file in (before / "analysis.json", analyze.out / "analysis.json"):
        file.write_text(json.dumps(json.loads(file.read_text())))
    assert gpuledger.compare(before, analyze.out, tmp_path / "c") == in_part


def test_editing_a_comparison_does_not_change_the_next(analyze, tmp_path):
    """Scopes with equal figures share them, but only within one comparison."""
    analyze(small_trace(), iteration="iteration")
    before = analyze.out
    analyze(ROOT / "tests/captures/many_copies.sqlite", iteration="iteration")
    first = gpuledger.compare(before, analyze.out, tmp_path / "c")
    as_made = json.loads(json.dumps(first["scopes"]))
    first["scopes"][0]["figures"]["kernel_count"]["before"] = -1
    assert gpuledger.compare(before, analyze.out, tmp_path / "d")["scopes"] == as_made
