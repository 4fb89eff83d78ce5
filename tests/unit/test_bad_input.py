import resource
import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest

from gpuledger.attribution.nesting import MOST_OPEN_RANGES

from support import executable, needs_nsys, run_module
from support.project import small_trace

REPORT_START = b"NVIDIA Tegra Profiler Report 1."


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def good(tmp_path):
    return small_trace().save(tmp_path / "good.sqlite")


@pytest.fixture
def refused(cli, good, tmp_path):
    """Checks all that a refusal promises, and returns its message."""

    def check(path):
        assert cli("analyze", good, "--out", tmp_path / "out").exit_code == 0
        before = snapshot(tmp_path / "out")
        done = cli("analyze", path, "--out", tmp_path / "out")
        assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert path.name in done.stderr
        assert snapshot(tmp_path / "out") == before
        return done.stderr

    return check


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.sqlite", None, "No such file"),
        ("empty.sqlite", b"", "is empty"),
        ("empty.nsys-rep", b"", "is empty"),
        ("page.sqlite", b"<html>Sign in</html>", "does not start as a .sqlite"),
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0", "not an nsys report"),
        ("raw.qdstrm", b"anything", "QdstrmImporter"),
        ("big.nsys-rep", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_files_that_are_not_traces(refused, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert cause in refused(tmp_path / name)


@pytest.mark.parametrize("lost", [1, 4096, 20_000])
def test_a_truncated_export(refused, good, tmp_path, lost):
    (tmp_path / "cut.sqlite").write_bytes(good.read_bytes()[:-lost])
    assert "damaged or cut short" in refused(tmp_path / "cut.sqlite")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("CREATE TABLE customers (name)", "not an Nsight Systems export"),
        ("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start)", "lacks end"),
        ("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT 'soon' AS start, 2 AS end", "damaged"),
    ],
)
def test_a_foreign_database(refused, tmp_path, statement, cause):
    with closing(sqlite3.connect(tmp_path / "other.sqlite")) as database:
        database.execute(statement)
    assert cause in refused(tmp_path / "other.sqlite")


@needs_nsys
def test_a_truncated_report(refused, tmp_path):
    (tmp_path / "cut.nsys-rep").write_bytes(REPORT_START + bytes(5_000))
    assert "cannot export it" in refused(tmp_path / "cut.nsys-rep")


def test_a_report_newer_than_nsys(refused, tmp_path, monkeypatch):
    stand_in = executable(tmp_path / "nsys", "#!/bin/sh\necho 'Report was created in a newer version' >&2; exit 1\n")
    monkeypatch.setenv("GPULEDGER_NSYS", str(stand_in))
    (tmp_path / "new.nsys-rep").write_bytes(REPORT_START)
    assert "Upgrade nsys, or export it where it was captured" in refused(tmp_path / "new.nsys-rep")


def test_a_report_without_nsys(refused, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuledger.commands.analyze.find_tool", lambda *_: None)
    (tmp_path / "a.nsys-rep").write_bytes(REPORT_START)
    assert "conda install" in refused(tmp_path / "a.nsys-rep")


def test_nesting_beyond_the_limit(refused, trace, analyze, tmp_path):
    with ExitStack() as ranges:
        for _ in range(MOST_OPEN_RANGES + 1):
            ranges.enter_context(trace.range("never popped"))
    assert "over the limit of 2,000" in refused(trace.save(tmp_path / "deep.sqlite"))
    assert analyze(trace, config="scopes: {hide: never popped}")["scopes"] == []


def test_timestamps_beyond_any_capture(refused, trace, tmp_path):
    for tid in range(10_000):
        with trace.thread(tid):
            trace.event("r", 0, 6 * 86_400 * 10**9)
    assert "corrupt" in refused(trace.save(tmp_path / "odd.sqlite"))


@pytest.mark.parametrize("room", [500, 8_000])
def test_a_full_disk_leaves_earlier_results(cli, good, tmp_path, room):
    def fill_up():
        # A limit on file size fails a write just as a full disk does.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    cli("analyze", good, "--out", tmp_path / "out")
    before = snapshot(tmp_path / "out")
    done = run_module(
        "gpuledger", "analyze", good, "--out", tmp_path / "out", "--iteration", "iteration", preexec_fn=fill_up
    )
    assert (done.returncode, done.stdout.count("\n")) == (2, 1), done.stdout
    assert "Free some disk space" in done.stdout
    assert snapshot(tmp_path / "out") == before


def test_odd_paths_and_read_only_folders(cli, tmp_path):
    folder = tmp_path / "a b#c?d%20e'f"
    folder.mkdir()
    trace = small_trace().save(folder / "100% #1?.sqlite")
    before = snapshot(folder)
    folder.chmod(0o555)
    assert "6 kernels" in cli("analyze", trace, "--out", tmp_path / "out ?#%").stdout
    assert snapshot(folder) == before


def test_bad_options(cli, good, tmp_path):
    bad_pattern = cli("analyze", good, "--out", tmp_path / "out", "--iteration", "step (")
    assert bad_pattern.exit_code == 2 and "not a regular expression" in bad_pattern.stderr
    two = cli("analyze", good, small_trace().save(tmp_path / "b.sqlite"), "--out", tmp_path / "out")
    assert two.exit_code == 2 and "these are separate traces" in two.stderr
    assert cli("analyze", good, "--out", good).exit_code == 2
