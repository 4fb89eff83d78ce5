"""Whole columns, read through Arrow, are held to the rows that SQLite itself gives."""

import random
import sqlite3
from contextlib import closing

import pytest

from gpuledger.trace.sqlite.database import Database, Field

# Both ends of every width that SQLite stores integers in.
INTEGERS = [None, 0, 1, *(n for bits in (7, 15, 23, 31, 47, 63) for n in (2**bits - 1, -(2**bits)))]
TEXTS = [None, "", "step", "µ" * 40, "x" * 9_000]


@pytest.mark.parametrize("options", ["", "WITHOUT ROWID"])
def test_every_width_of_value_after_a_batch_of_nulls(tmp_path, monkeypatch, options):
    monkeypatch.setattr("gpuledger.trace.sqlite.database.BATCH_ROWS", 16)
    pick = random.Random(0).choice
    rows = [(n, *((None, None) if n < 20 else (pick(INTEGERS), pick(TEXTS)))) for n in range(300)]
    with closing(sqlite3.connect(tmp_path / "t")) as made:
        made.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, name TEXT, empty INTEGER) {options}")
        made.executemany("INSERT INTO t VALUES (?, ?, ?, NULL)", rows)
        made.commit()
    database = Database(tmp_path / "t")
    columns, names = database.columns("t", {"a": Field("a", if_null=-9)}, text="name")
    expected = database.rows("SELECT ifnull(a, -9), ifnull(name, '') FROM t")
    assert list(zip(columns["a"].tolist(), names.take(columns["name"]).to_pylist(), strict=True)) == expected
    assert [database.has_values("t", name) for name in ("a", "empty", "absent")] == [True, False, False]
