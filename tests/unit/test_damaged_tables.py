"""A flipped bit in a stored file gives the same answer as before, or a refusal that says why."""

import random
import shutil
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

import gpuledger
from gpuledger.store.tables import read_tables

from support.loops import training
from support.ranks import data_parallel, split

CALLS = "SELECT sum(duration_ns) FROM calls"


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysed")
    gpuledger.analyze(training(steps=3).save(folder / "t.sqlite"), folder / "out", iteration="step")
    return folder / "out"


@pytest.fixture
def result(analysed, tmp_path):
    return shutil.copytree(analysed, tmp_path / "out")


@contextmanager
def flipped(file, position, bit=0):
    intact = file.read_bytes()
    file.write_bytes(intact[:position] + bytes([intact[position] ^ 1 << bit]) + intact[position + 1 :])
    yield
    file.write_bytes(intact)


def last_byte_of(file, column):
    chunks = pq.read_metadata(file).row_group(0).to_dict()["columns"]
    (chunk,) = (chunk for chunk in chunks if chunk["path_in_schema"] == column)
    return chunk["data_page_offset"] + chunk["total_compressed_size"] - 1


def test_a_flip_anywhere_in_any_table_is_named(result, cli):
    choose = random.Random(1)
    for file in [*sorted(result.glob("tables/*.parquet")), result / "tables/about.json"]:
        with flipped(file, choose.randrange(file.stat().st_size), choose.randrange(8)):
            shown = cli("show", result, "--iteration", 1).stdout
        assert "Not shown: differences" in shown and f"damaged, or of another capture: the digest of {file}" in shown


def test_query_and_view_do_without_a_damaged_table(result, cli, refusal):
    with flipped(result / "tables/calls.parquet", 200):
        assert "calls.parquet" in refusal("query", result, CALLS)
        assert "The timeline needs the stored tables, which are damaged" in cli("view", result).stderr


def test_a_flip_anywhere_in_the_ledger_is_refused(result):
    choose, file = random.Random(2), result / "ledger.parquet"
    for _ in range(50):
        with flipped(file, choose.randrange(file.stat().st_size)), pytest.raises(gpuledger.InputError, match="damaged"):
            gpuledger.read_ledger(result)


def test_without_the_record_the_checksums_of_pages_remain(result):
    (result / ".gpuledger.json").unlink()
    calls, ledger = result / "tables/calls.parquet", result / "ledger.parquet"
    with flipped(calls, last_byte_of(calls, "end")), pytest.raises(gpuledger.InputError, match="checksum"):
        read_tables(result / "tables")
    with flipped(ledger, last_byte_of(ledger, "end_ns")), pytest.raises(gpuledger.InputError, match="checksum"):
        gpuledger.read_ledger(result)
    assert len(gpuledger.read_ledger(result)) == len(read_tables(result / "tables").operations) == 9


def test_a_repeat_is_held_to_the_record_of_its_target(result, refusal, tmp_path):
    (tmp_path / "target/runs").mkdir(parents=True)
    record = (result / ".gpuledger.json").rename(tmp_path / "target/.gpuledger.json")
    record.write_text(record.read_text().replace('"tables/', '"runs/2/tables/'))
    repeat = result.rename(tmp_path / "target/runs/2")
    with flipped(repeat / "tables/about.json", 30):
        assert "the digest of" in refusal("query", repeat, CALLS)


def test_each_ranks_tables_are_checked(refusal, tmp_path):
    gpuledger.analyze(split(data_parallel(2, 2), tmp_path / "job"), tmp_path / "out", ranks=True)
    with flipped(tmp_path / "out/tables/rank1/calls.parquet", 200):
        assert "rank1/calls.parquet" in refusal("query", tmp_path / "out", CALLS)
