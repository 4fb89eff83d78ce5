import json
import re
import shutil

import pytest

import gpuledger
from gpuledger.common.files import files_under
from gpuledger.explore.sql.events import EVENT_TABLE_NAMES
from gpuledger.explore.sql.summaries import SUMMARY_TABLES
from gpuledger.synthetic.timeline import ms

from support import ROOT
from support.loops import HOSTILE, as_cloned, hostile, training
from support.ranks import data_parallel, split


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysed")
    trace = training().save(folder / "t.sqlite")
    gpuledger.analyze(trace, folder / "out", iteration="step", warmup=1)
    trace.unlink()
    return folder / "out"


@pytest.fixture
def result(analysed, tmp_path):
    shutil.copytree(analysed, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def query(cli):
    """The rows. The whole answer is in `query.answer`."""

    def run(folder, sql, *options):
        done = cli("query", folder, sql, "--json", *options)
        assert done.exit_code == 0, done.output
        assert options or len(done.stdout.encode()) < 10_000
        run.answer = json.loads(done.stdout)
        return run.answer["rows"]

    return run


def test_a_query_finds_the_slow_call_with_its_scope_and_iteration(cli, result):
    sql = "-- the longest\nSELECT name, iteration, scope FROM calls ORDER BY duration_ns DESC LIMIT 1;"
    assert [line.split() for line in cli("query", result, sql).stdout.splitlines()] == [
        ["name", "iteration", "scope"],
        ["cudaMemcpyAsync", "4", "step.upload.aten::to.aten::_to_copy"],
    ]


def assert_balance(query, folder):
    analysis = gpuledger.read_analysis(folder)
    totals = [analysis["totals"]["kernel_count"], analysis["totals"]["cumulative_kernel_ns"]]
    for sql in (
        "SELECT sum(count), sum(duration_ns) FROM operations WHERE kind = 'kernel'",
        "SELECT sum(count), sum(cumulative_ns) FROM kernels",
        "SELECT sum(self_kernel_count), sum(self_cumulative_kernel_ns) FROM scopes",
        "SELECT sum(kernel_count), sum(cumulative_kernel_ns) FROM iterations",
        "SELECT count(*), sum(o.duration_ns) FROM operations o JOIN calls c USING (pid, correlation_id, scope, "
        "iteration) WHERE kind = 'kernel' AND o.report IS NOT DISTINCT FROM c.report AND launch_start_ns = c.start_ns",
    ):
        assert query(folder, sql) == [totals], sql
    causes = analysis["window"]["by_cause"]
    sums = ", ".join(f"sum({name})" for name in ("duration_ns", *causes))
    assert query(folder, f"SELECT {sums} FROM idle") == [[analysis["window"]["idle_ns"], *causes.values()]]
    assert query(folder, "SELECT scope_index, count(*), sum(duration_ns) FROM ranges GROUP BY 1 ORDER BY 1") == [
        [index, scope["instances"], scope["host_ns"]] for index, scope in enumerate(analysis["scopes"])
    ]
    starts = "SELECT start_ns FROM ranges WHERE scope = 'step' ORDER BY 1"
    assert query(folder, starts) == sorted([one["start_ns"]] for one in analysis["iterations"])


def test_the_tables_add_up_to_the_analysis(query, result):
    assert_balance(query, result)


def test_a_jobs_tables_add_up_and_are_on_its_clock(query, tmp_path):
    files = split(data_parallel(late=2), tmp_path / "job", began=lambda rank: ms(3 * rank))
    gpuledger.analyze(files, tmp_path / "out", ranks=True, iteration="step")
    assert_balance(query, tmp_path / "out")
    slowest = "SELECT rank, report FROM ranges WHERE name = 'load' GROUP BY ALL ORDER BY sum(duration_ns) DESC LIMIT 1"
    assert query(tmp_path / "out", slowest) == [[2, 2]]


@pytest.mark.parametrize("table", [*EVENT_TABLE_NAMES, *SUMMARY_TABLES])
def test_every_column_is_documented(query, result, table):
    page = (ROOT / "docs/querying.md").read_text()
    own_row = re.search(rf"(?m)^\| `{table}` \|.*", page)[0]
    columns = [name for name, *_ in query(result, f"DESCRIBE {table}")]
    assert [name for name in columns if f"`{name.removeprefix('self_')}`" not in page] == []
    assert [name for name in re.findall(r"`(\w+)`", own_row.split("|")[3]) if name not in columns] == []


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM calls",
        "CREATE TABLE t AS SELECT 1",
        "CREATE TABLE t AS PIVOT kernels ON category",
        "COPY (SELECT 1) TO 'written.csv'",
        "COPY (PIVOT kernels ON category) TO 'written.csv'",
        "ATTACH 'written.db'",
        "SET enable_external_access = true",
        "SELECT 1; SELECT 2",
        "SELECT * FROM read_text('out/report.md')",
        "SELECT * FROM 'out/ledger.parquet'",
        "",
    ],
)
def test_a_query_can_only_read_and_only_the_tables(refusal, result, monkeypatch, sql):
    monkeypatch.chdir(result.parent)
    before = files_under(result.parent)
    assert re.search("can only read|cannot reach files|Give one query|no table", refusal("query", result, sql))
    assert files_under(result.parent) == before


def test_other_kinds_of_query(query, result):
    assert query(result, "PIVOT (SELECT category, count FROM kernels) ON category USING sum(count);") == [[9, 9]]
    assert {name for (name,) in query(result, "SHOW TABLES")} == {*EVENT_TABLE_NAMES, *SUMMARY_TABLES}
    assert query(result, "WITH t AS (FROM Kernels) SELECT 1 / 0, 'nan'::DOUBLE, 1.5, [count] FROM t LIMIT 1") == [
        [None, None, 1.5, [9]]
    ]


def test_a_cte_can_have_the_name_of_the_table_that_it_reads(query, result):
    shadows = "kernels AS (FROM kernels WHERE category = 'gemm'), Calls AS (FROM calls WHERE wait = 'sync')"
    assert query(result, f"WITH {shadows} SELECT sum(cumulative_ns), (SELECT count(*) FROM calls) FROM kernels") == [
        [ms(18), 9]
    ]


def test_a_wrong_name_gets_the_nearest(refusal, result):
    assert "The nearest is `operations`" in refusal("query", result, "SELECT * FROM operation")
    assert "duration_ns" in refusal("query", result, "SELECT duration FROM calls")


def test_a_long_answer_says_what_it_left_out(query, cli, result):
    sql = "SELECT * FROM calls, range(50)"
    assert len(query(result, sql)) + query.answer["left_out"]["rows"] == query.answer["row_count"] == 36 * 50
    assert len(query(result, sql, "--limit", 5_000)) == 1_800 and query.answer["left_out"] == {}
    done = cli("query", result, sql)
    assert len(done.stdout.splitlines()) == 41 and "first 40 of 1,800 rows" in done.stderr


def test_a_clone_has_the_tables_that_come_from_the_json(query, refusal, result):
    assert query(as_cloned(result), "SELECT host_ns // 1000000 FROM scopes WHERE scope = 'load'") == [[360]]
    assert "git does not keep them" in refusal("query", result, "SELECT * FROM calls")


def test_names_stay_text(query, cli, analyze):
    analyze(hostile(), iteration="step")
    sql = "SELECT name FROM ranges WHERE depth = 2 AND iteration = 0 ORDER BY start_ns"
    assert query(analyze.out, sql) == [[name] for name in HOSTILE]
    text = cli("query", analyze.out, sql).stdout
    assert "\x1b" not in text and len(text.splitlines()) == 1 + len(HOSTILE)


def test_a_result_of_the_first_release_has_its_operations(query, tmp_path):
    for name in ("analysis.json", "ledger.parquet"):
        shutil.copyfile(ROOT / "tests/formats/1" / name, tmp_path / name)
    time = gpuledger.read_analysis(tmp_path)["totals"]["cumulative_kernel_ns"]
    assert query(tmp_path, "SELECT sum(duration_ns) FROM operations WHERE kind = 'kernel'") == [[time]]
    assert query(tmp_path, "SELECT sum(cumulative_ns) FROM kernels") == [[time]]
