"""The column functions choose among several algorithms by the data. Each must give what plain NumPy does."""

import numpy as np
import pytest

from gpuledger.columns.grouping import factorize, group_rows, search_sorted
from gpuledger.columns.intervals import Intervals, covered, disjoint, parts_within, without
from gpuledger.trace.model import Ranges

RANDOM = np.random.default_rng(1)
COLUMNS = {
    "empty": np.zeros(0, np.int64),
    "constant": np.full(50, 7),
    "narrow": RANDOM.integers(-128, 128, 5_000).astype(np.int8),
    "few and far apart": RANDOM.choice([-(2**63), -5, 2**40, 2**63 - 1], 5_000),
    "all different": RANDOM.integers(-(2**62), 2**62, 5_000),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_factorize(name):
    codes, values = factorize(COLUMNS[name])
    assert (values.tolist(), values[codes].tolist()) == (np.unique(COLUMNS[name]).tolist(), COLUMNS[name].tolist())


def test_groups_of_keys_too_wide_for_one_number():
    keys = [COLUMNS[name] for name in ("few and far apart", "narrow", "few and far apart")]
    rows = list(zip(*(key.tolist() for key in keys), strict=True))
    codes, example = group_rows(*keys)
    assert [rows[row] for row in example] == sorted(set(rows))
    assert [rows[row] for row in example[codes]] == rows


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_over_several_blocks(side):
    values = np.sort(RANDOM.integers(0, 30_000, 50_000))
    wanted = np.arange(-10, 100_000) // 3 + RANDOM.integers(-50, 50, 100_010)
    assert (search_sorted(values, wanted, side) == np.searchsorted(values, wanted, side)).all()


def test_a_table_holds_its_declared_types_and_one_length():
    ranges = Ranges(start=[1, 2], end=[3, 4], thread=[0, 1], name=[5, 6], style=[0, 0], is_cut=[0, 0])
    assert (ranges.start.dtype, ranges.thread.dtype) == (np.int64, np.int32)
    assert ranges.take(ranges.thread == 1).rows() == [(2, 4, 1, 6, 0, False, "")]
    with pytest.raises(ValueError, match="differ in length"):
        Ranges(start=[1], end=[3, 4], thread=[0, 1], name=[5, 6], style=[0, 0], is_cut=[0, 0])


@pytest.mark.parametrize("mask_count", [0, 1, 25])
def test_the_parts_of_intervals_within_masks(mask_count):
    def some(count):
        start = RANDOM.integers(0, 200, count)
        return Intervals(RANDOM.integers(0, 3, count), start, start + RANDOM.integers(1, 30, count))

    def moments(intervals):
        return [(lane, time) for lane, start, end in zip(*intervals, strict=True) for time in range(start, end)]

    intervals, masks = some(60), some(mask_count)
    masked = set(moments(masks))
    assert sorted(moments(parts_within(intervals, masks)[0])) == sorted(m for m in moments(intervals) if m in masked)
    assert sorted(moments(without(intervals, masks))) == sorted(m for m in moments(intervals) if m not in masked)
    assert covered(intervals, masks).tolist() == [
        len(masked & set(moments(intervals.take([row])))) for row in range(60)
    ]
    assert sorted(moments(disjoint(intervals))) == sorted(set(moments(intervals)))
