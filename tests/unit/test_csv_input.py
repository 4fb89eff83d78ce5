import csv
import io
import re

import pytest

import gpuledger
from gpuledger import InputError
from gpuledger.synthetic.timeline import Timeline, ms

from support import codes, message, scope
from support.csv_reports import write_csv_reports

SAME = ("status", "totals", "unattributed", "kernels", "transfers", "scopes", "iterations", "findings", "window")


def example():
    trace = Timeline()
    for _ in range(3):
        with trace.range("step"), trace.range('résumé, "quoted"; Total Time\nsecond line'):
            trace.copy("HtoD", 12_345_678, ms(1.234567), "pageable")
            trace.kernel("void scale<float, (int)2>(float *)", lasts=1_312, grid=(4096, 2, 1))
            trace.memset(4_000)
            trace.copy("DtoH", 8)
            trace.sync()
    return trace


@pytest.fixture
def reports(tmp_path):
    return write_csv_reports(example(), tmp_path / "csv")


def rewrite(folder, heading=lambda text: text, cell=lambda heading, text: text, encoding="utf-8", **dialect):
    for file in folder.iterdir():
        header, *rows = csv.reader(io.StringIO(file.read_text(), newline=""))
        with file.open("w", newline="", encoding=encoding) as saved:
            cells = [[cell(h, text) if text else text for h, text in zip(header, row, strict=True)] for row in rows]
            csv.writer(saved, **dialect).writerows([list(map(heading, header)), *cells])


def in_units(unit, factor, decimals, base="ns"):
    return {
        "heading": lambda text: text.replace(f"({base})", f"({unit})"),
        "cell": lambda heading, text: f"{float(text) / factor:.{decimals}f}" if f"({base})" in heading else text,
    }


def localized(thousands, decimal):
    def cell(_, text):
        match = re.fullmatch(r"(\d+)(\.\d+)?", text)
        return f"{int(match[1]):,}".replace(",", thousands) + (match[2] or "").replace(".", decimal) if match else text

    return {"cell": cell}


def old_style(heading, text):
    return text.replace("Host-to-Device", "HtoD").replace("Device-to-Host", "DtoH")


SAVED_AS = {
    "as nsys writes it": [],
    "BOM and CRLF": [{"encoding": "utf-8-sig"}],
    "UTF-16 with tabs": [{"encoding": "utf-16", "delimiter": "\t"}],
    "Windows-1252, all quoted": [{"encoding": "cp1252", "quoting": csv.QUOTE_ALL}],
    "thousands commas": [localized(",", ".")],
    "German": [localized(".", ",") | {"delimiter": ";"}],
    "French microseconds": [in_units("µs", 1e3, 3), localized("\u202f", ",") | {"delimiter": ";"}],
    "German milliseconds": [in_units("ms", 1e6, 6), localized(".", ",") | {"delimiter": ";"}],
    "seconds": [in_units("sec", 1e9, 9)],
    "kilobytes": [in_units("KB", 1e3, 3, base="B")],
    "old headers": [{"heading": lambda text: text.replace(" (ns)", "(nsec)").replace(" (B)", ""), "cell": old_style}],
}


@pytest.mark.parametrize("steps", SAVED_AS.values(), ids=SAVED_AS)
def test_the_three_traces_give_the_ledger_that_sqlite_does(reports, analyze, steps):
    expected, expected_ledger = analyze(example(), iteration="step"), gpuledger.read_ledger(analyze.out)
    for step in steps:
        rewrite(reports, **step)
    result = analyze(reports, iteration="step")
    assert {key: result[key] for key in SAME} == {key: expected[key] for key in SAME}
    assert gpuledger.read_ledger(analyze.out).astype(object).equals(expected_ledger.astype(object))
    assert codes(result["warnings"]) == ["csv_limits"]


def test_reports_are_recognised_by_header_even_in_one_file_of_standard_output(reports, analyze, tmp_path):
    chatter = "Generating SQLite file a.sqlite from a.nsys-rep\nProcessing [a.sqlite] with [report.py]... \n\n"
    everything = tmp_path / "stdout.txt"
    everything.write_text("".join(chatter + file.read_text() for file in reports.iterdir()) + "SKIPPED: no data\n")
    assert analyze(everything)["scopes"] == analyze(example())["scopes"]


def test_rounded_bytes_are_flagged(reports, analyze):
    rewrite(reports, **in_units("MB", 1e6, 3, base="B"))
    result = analyze(reports)
    assert result["totals"]["transfer_bytes"] == 3 * 12_346_000
    assert "mem=B" in message(result, "approximate_bytes")


def test_times_too_coarse_for_scopes_give_totals_only(reports, analyze):
    rewrite(reports, **in_units("sec", 1e9, 4))
    result = analyze(reports)
    assert result["unattributed"]["kernel_count"] == result["totals"]["kernel_count"] == 3
    assert {"approximate_times", "csv_incomplete"} <= set(codes(result["warnings"]))


def test_the_gpu_trace_alone_gives_totals_and_says_what_is_missing(reports, analyze):
    result = analyze(reports / "cuda_gpu_trace.csv")
    assert result["totals"] == analyze(example())["totals"]
    assert "`cuda_api_trace`, `nvtx_pushpop_trace`" in message(result, "csv_incomplete")


def test_summaries_give_what_they_hold_and_null_for_the_rest(reports, analyze, tmp_path):
    result = analyze(reports / "cuda_gpu_kern_sum.csv")
    assert (result["status"], result["totals"]["cumulative_kernel_ns"]) == ("gpu", 3 * 1_312)
    assert result["totals"]["transfer_count"] is result["totals"]["gpu_busy_ns"] is None
    sizes = tmp_path / "gpumemsizesum.csv"
    sizes.write_text("Total (B),Operations,Average,Operation\n640,10,64,[CUDA memcpy DtoH]\n99,1,99,[CUDA memset]\n")
    totals = analyze([reports / "cuda_gpu_kern_sum.csv", sizes])["totals"]
    assert [totals[name] for name in ("transfer_bytes", "memset_count", "cumulative_transfer_ns")] == [640, 1, None]


def test_an_empty_gpu_trace_beside_launches_is_missing_activity(reports, analyze):
    for name in ("cuda_gpu_trace", "cuda_gpu_kern_sum"):
        (reports / f"{name}.csv").write_text("")
    result = analyze(reports)
    assert result["status"] == "gpu_activity_missing"
    assert scope(result, "step")["instances"] == 3
    assert "cuda_gpu_trace.csv" in message(result, "csv_empty")


def test_the_csvs_of_a_cpu_only_capture(trace, analyze, tmp_path):
    with trace.range("load"):
        trace.work(ms(1))
    result = analyze(write_csv_reports(trace, tmp_path / "csv"))
    assert (result["status"], result["totals"]["kernel_count"]) == ("cpu_only", 0)
    assert analyze(tmp_path / "csv" / "nvtx_pushpop_trace.csv")["totals"]["kernel_count"] is None


def test_a_summary_that_disagrees_is_said_loudly(reports, cli, tmp_path):
    summary = reports / "cuda_gpu_kern_sum.csv"
    summary.write_text(summary.read_text().replace("3936", "3937"))
    done = cli("analyze", reports, "--out", tmp_path / "out")
    assert done.exit_code == 1
    assert "differ from nsys's own CSV" in done.stderr
    assert "[!CAUTION]" in (tmp_path / "out" / "report.md").read_text()[:200]


def test_several_processes_are_refused(trace, analyze, tmp_path):
    for pid in (1, 2):
        with trace.thread(pid, pid):
            trace.kernel("k")
    with pytest.raises(InputError, match=r"cuda_gpu_trace\.csv: is ambiguous, because 2 processes"):
        analyze(write_csv_reports(trace, tmp_path / "csv"))


def test_two_captures_in_one_folder_are_refused(reports, analyze):
    (reports / "other.csv").write_text((reports / "cuda_gpu_trace.csv").read_text().replace("1312", "1313"))
    with pytest.raises(InputError, match="is a second cuda_gpu_trace"):
        analyze(reports)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Total Time (us);Instances;Name\n1,234;2;k\n", "cannot tell whether ','"),
        ("Total Time (ns),Instances,Name\n1.23457E+11,2,k\n", "lost digits"),
        ("Total Time (ns),Instances,Name\n#####,2,k\n", "is not a number"),
        ("Total Time (ns),Instances,Name\n,2,k\n", "no value for 'totaltime'"),
        ("Total Time (ns),Instances,Name\n5,2,\n", "no value for 'name'"),
        ("Total Time,Instances,Name\n5,2,k\n", "does not state its unit"),
        ("Total Time (cycles),Instances,Name\n5,2,k\n", "unknown unit 'cycles'"),
        ("Total Time (ns),Instances,Name\n5,2,k\n7,1", "cut short"),
        ('Total Time (ns),Instances,Name\n5,2,"k<a, b', "cut short"),
        ("city,population\nOslo,700000\n", "not an nsys report"),
        ("", "is empty"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, analyze, text, cause):
    (tmp_path / "report.csv").write_text(text)
    with pytest.raises(InputError, match=rf"report\.csv: .*{cause}"):
        analyze(tmp_path / "report.csv")
