"""The page reader is held to SQLite itself, and must hand over to it whenever it is not sure."""

import random
import sqlite3
from contextlib import closing

import pytest

from gpuledger.trace.sqlite import pages
from gpuledger.trace.sqlite.database import DATABASE_ERRORS, Database, Field

# Both ends of every width that SQLite stores integers in.
INTEGERS = [None, 0, 1, *(n for bits in (7, 15, 23, 31, 47, 63) for n in (2**bits - 1, -(2**bits)))]
TEXTS = [None, "", "step", "µ" * 40, "x" * 300]
WANTED = {"a": Field("a", if_null=-9), "c": Field("c", if_null=-9)}


def make(path, rows, setup="", table="t (a INTEGER, skipped, name TEXT, c INTEGER)", after=""):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {setup}; CREATE TABLE {table}")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
        database.executescript(after)
        database.commit()
    return path


def random_rows(count, seed=0):
    pick = random.Random(seed).choice
    return [(pick(INTEGERS), pick([*INTEGERS, *TEXTS, 1.5, b"\0"]), pick(TEXTS), 77) for _ in range(count)]


def ours(path):
    columns, names = Database(path).columns("t", WANTED, text="name")
    return list(zip(columns["a"].tolist(), names.to_pylist(), columns["c"].tolist(), strict=True))


def sqlites(path):
    return Database(path).rows("SELECT ifnull(a, -9), ifnull(name, ''), ifnull(c, -9) FROM t")


@pytest.mark.parametrize("page_size", [1024, 4096, 65536])
@pytest.mark.parametrize("after", ["", "DELETE FROM t WHERE rowid % 3 = 0; UPDATE t SET c = a WHERE rowid % 7 = 0"])
def test_every_width_of_value_in_trees_of_any_depth(tmp_path, monkeypatch, page_size, after):
    path = make(tmp_path / "t", random_rows(12_000), f"PRAGMA page_size = {page_size}", after=after)
    monkeypatch.delattr(Database, "_from_sql")
    assert ours(path) == sqlites(path)


@pytest.mark.parametrize(
    "unusual",
    [
        {"after": "UPDATE t SET name = printf('%.9000c', 'x') WHERE rowid = 2900"},
        {"after": "ALTER TABLE t DROP COLUMN c; ALTER TABLE t ADD COLUMN c INTEGER DEFAULT 5"},
        {"after": "UPDATE t SET rowid = -1 WHERE rowid = 1"},
        {"table": "t (a INTEGER PRIMARY KEY, skipped, name TEXT, c INTEGER)"},
        {"table": "t (a INTEGER PRIMARY KEY, skipped, name TEXT, c INTEGER) WITHOUT ROWID"},
        {"table": "t (a INTEGER, skipped, name TEXT, c REAL)", "after": "UPDATE t SET c = 1e18 WHERE rowid = 9"},
    ],
)
def test_sqlite_takes_over_for_anything_unusual(tmp_path, unusual):
    path = make(tmp_path / "t", [(number, *row[1:]) for number, row in enumerate(random_rows(3_000))], **unusual)
    with pytest.raises(pages.Unusual):
        list(Database(path)._from_pages("t", list(WANTED.values()), ["name"]))
    assert ours(path) == sqlites(path)


def test_a_damaged_page_is_refused_or_read_as_sqlite_reads_it(tmp_path):
    intact = make(tmp_path / "intact", random_rows(300), "PRAGMA page_size = 1024").read_bytes()
    choose, path, outcomes = random.Random(5), tmp_path / "damaged", set()
    for _ in range(300):
        damaged = bytearray(intact)
        damaged[choose.randrange(1, len(intact) // 1024) * 1024 + choose.choice([*range(24), *range(990, 1024)])] ^= (
            choose.randrange(1, 256)
        )
        path.write_bytes(damaged)
        try:
            read = ours(path)
        except DATABASE_ERRORS:
            outcomes.add("refused")
            continue
        try:
            expected = sqlites(path)
        except sqlite3.DatabaseError:
            continue  # it checks parts of a page that hold no row
        outcomes.add("read")
        assert [(a, c) for a, _, c in read] == [(a, c) for a, _, c in expected]
    assert outcomes == {"refused", "read"}
