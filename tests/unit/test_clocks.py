"""Aligning clocks, on many seeded pairs of ranks whose true offset is 0."""

import numpy as np
import pytest

from gpuledger.analyses.communication.members import Collectives
from gpuledger.analyses.job.clocks import align_clocks
from gpuledger.columns.table import column_types
from gpuledger.synthetic.timeline import ms, us
from gpuledger.trace.model import Origin

from support.ranks import EPOCH

PERIOD = ms(20)


def rank(random, ends, wait, scatter):
    """It sees most of the run."""
    own = ends[random.integers(len(ends) // 5) : len(ends) - random.integers(len(ends) // 5)]
    columns = dict.fromkeys(column_types(Collectives), 0) | {"member": np.zeros(len(own)), "kind": 1}
    return Collectives(**columns | {"start": own - ms(1) - wait, "end": own + random.integers(scatter, size=len(own))})


@pytest.mark.parametrize("wait", [0, ms(9), ms(17)])
@pytest.mark.parametrize(
    ("steps", "jitter", "scatter"), [(20, ms(1), us(20)), (200, us(400), us(20)), (60, ms(3), us(90))]
)
def test_an_offset_is_right_to_within_its_uncertainty(wait, steps, jitter, scatter):
    aligned = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        ends = np.cumsum(PERIOD + random.integers(jitter, size=steps))
        # Half of the dates are wrong by whole steps, which is the hardest to see.
        error = ends[random.integers(1, steps // 2)] - ends[0] if seed % 2 else random.integers(-(10**10), 10**10)
        origins = [Origin(EPOCH), Origin(EPOCH + int(error))]
        _, clock = align_clocks(origins, [rank(random, ends, wait, scatter) for _ in origins])
        if clock.island == 0:
            assert abs(clock.offset) <= clock.uncertainty < us(100), seed
            aligned += 1
    assert aligned >= 38
