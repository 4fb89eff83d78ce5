"""Inputs that could pass for another trace. Each gives the right figures, or a refusal with the cause."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from gpuledger import InputError
from gpuledger.synthetic.timeline import Timeline
from gpuledger.trace.model import DIRECTIONS, KINDS
from gpuledger.trace.reading import read_trace

from support.csv_reports import GPU_HEADER, NVTX_HEADER

KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"


@pytest.fixture
def export(tmp_path):
    trace = Timeline()
    for _ in range(300):
        trace.kernel("k")
    return trace.save(tmp_path / "t.sqlite")


def kernel_count(file):
    return len(read_trace([file]).operations)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_changes_that_are_still_in_the_write_ahead_log(export, tmp_path):
    (tmp_path / "link.sqlite").symlink_to(export)
    with closing(sqlite3.connect(export, isolation_level=None)) as writer:
        writer.executescript(
            f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; DELETE FROM {KERNELS} WHERE rowid > 5"
        )
        before = contents(tmp_path)
        for file in (export, tmp_path / "link.sqlite"):
            with pytest.raises(InputError, match=r"pending in t\.sqlite-wal"):
                kernel_count(file)
        assert contents(tmp_path) == before
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert kernel_count(export) == 5
    assert kernel_count(export) == 5 and contents(tmp_path).keys() == {"t.sqlite", "link.sqlite"}


def test_a_writer_that_died_in_a_transaction(export, tmp_path):
    (crashed := tmp_path / "crashed").mkdir()
    with closing(sqlite3.connect(export, isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA synchronous = OFF; PRAGMA cache_size = 1; BEGIN; DELETE FROM {KERNELS} WHERE 1")
        for file in tmp_path.glob("t.sqlite*"):
            shutil.copy(file, crashed)
    with pytest.raises(InputError, match=r"pending in t\.sqlite-journal"):
        kernel_count(crashed / "t.sqlite")
    with closing(sqlite3.connect(crashed / "t.sqlite")) as remedy:
        remedy.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert kernel_count(crashed / "t.sqlite") == 300


def test_a_journal_that_is_done_with_does_no_harm(export):
    with closing(sqlite3.connect(export, isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA journal_mode = PERSIST; DELETE FROM {KERNELS} WHERE rowid > 5")
    assert export.with_name("t.sqlite-journal").stat().st_size and kernel_count(export) == 5


@pytest.mark.parametrize("encoding", ["UTF-16le", "UTF-16be"])
def test_an_export_in_utf16(tmp_path, encoding):
    with closing(sqlite3.connect(tmp_path / "t.sqlite")) as database:
        database.executescript(f"PRAGMA encoding = '{encoding}'; CREATE TABLE StringIds (id, value)")
    with pytest.raises(InputError, match="UTF-16"):
        kernel_count(tmp_path / "t.sqlite")


def test_an_old_export_gives_the_gpus_ordinal_beside_its_name(trace, tmp_path):
    trace.kernel("k", device=0)
    trace.tables["TARGET_INFO_GPU"] = [{"id": 0, "name": "T4", "cuDevice": 1}, {"id": 1, "name": "A100", "cuDevice": 0}]
    devices = read_trace([trace.save(tmp_path / "t.sqlite")]).devices
    assert (devices.number.tolist(), devices.name.tolist()) == ([1], ["A100"])


@pytest.fixture
def read_csv(tmp_path):
    def read(text):
        (tmp_path / "report.csv").write_text(text, encoding="utf-8")
        return read_trace([tmp_path / "report.csv"])

    return read


def gpu_trace(*names):
    rows = (f"{row}000,10,{row},,,,,,,,,,64,1.0,Device,,A100 (0),1,,7,{name}\n" for row, name in enumerate(names, 1))
    return f"{GPU_HEADER}\n{''.join(rows)}"


def test_a_csv_that_is_cut_anywhere_within_a_row(read_csv):
    text = gpu_trace("scale", "[CUDA memset]")
    for length in range(len(gpu_trace("scale")) + 1, len(text) - 1):
        with pytest.raises(InputError, match="cut short"):
            read_csv(text[:length])


@pytest.mark.parametrize("last", ["scale", "[CUDA memset]", '"k<1, 2>"'])
def test_a_last_line_that_is_evidently_whole_needs_no_line_end(read_csv, last):
    assert len(read_csv(gpu_trace("scale", last).rstrip()).operations) == 2
    with pytest.raises(InputError, match="cut short"):
        read_csv(gpu_trace("scale", "scale_twice", "scale").rstrip())


def test_other_spaces_in_a_label_or_a_kernels_name(read_csv):
    names = "[CUDA\u00a0memset]", "[CUDA memcpy\u202fhost-to-device]", "void k()", "void\u00a0k()"
    trace = read_csv(gpu_trace(*names))
    assert [KINDS[kind] for kind in trace.operations.kind] == ["memset", "transfer", "kernel", "kernel"]
    assert (DIRECTIONS[trace.operations.direction[1]], trace.kernels.name.tolist()) == ("HtoD", ["void k()"])


@pytest.mark.parametrize("label", ["[CUDA mem", "[CUDA\u200b memset]", "[CUDAÂ\u00a0memset]", "[CUDA prefetch]"])
def test_an_unknown_label_is_no_kernel(read_csv, label):
    with pytest.raises(InputError, match="is no kernel"):
        read_csv(gpu_trace(label))


def as_nsys_writes(name):
    """nsys 2026.1 puts quotes around a name with a comma, and escapes nothing."""
    cell = f'":{name}"' if "," in name else f":{name}"
    return f"{NVTX_HEADER}\n100,200,100,0,100,{cell},7,7,0,0,1,,:1,:tree\n"


@pytest.mark.parametrize("name", ['{"a": 1, "b": 2}', 'a, "b"', 'say "hi" twice, ok', "two\nlines"])
def test_a_name_that_nsys_did_not_escape(read_csv, name):
    with pytest.raises(InputError, match=r"nsys does not escape .* pass the \.sqlite"):
        read_csv(as_nsys_writes(name))


@pytest.mark.parametrize("name", ['{"a":"x"}', '5" disk', "plain, comma"])
def test_a_name_that_needs_no_escaping(read_csv, name):
    assert read_csv(as_nsys_writes(name)).range_names.to_pylist() == [name]
