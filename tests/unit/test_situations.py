"""Situations from public issue threads. Where a model has the fix too, the gain is set against what that saves."""

import pytest

from gpuledger.report.headline import headline
from gpuledger.report.selection import title_in_a_sentence

from support import codes, situations

# The finding's signature or code, words of its advice, and how much of the fix's saving its gain is.
EXPECTED = {
    "cache_emptied_every_step": ("emptied_cache", "empty_cache()", 1),
    "device_properties_before_each_launch": ("host_bound", "once, and keep its result", 1),
    "repeated_indices_in_backward": ("kernel_bound", "index_select", 0.5),  # it supposes only twice the speed
    "nccl_over_sockets": ("exposed_communication", "sockets", 1.17),  # the fast link takes time too
    "all_reduce_in_every_micro_batch": ("exposed_communication", "no_sync()", 1.33),  # the last one stays
    "operator_falls_back_to_cpu": ("host_detour", "falls back to the CPU", 0.87),  # the copies go too
    "odd_vocabulary_size": ("misaligned", "multiple of 64", 0.95),
    "cpu_quota_runs_out": ("cpu_quota", "OMP_NUM_THREADS", 1),
    "decode_attention_on_few_blocks": ("small_grid", "split-KV", 1.05),
    "optimizer_on_unbound_cores": ("host_bound", "host code", 2.73),  # that fix only shortens the host's work
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_cause_the_fix_and_the_gain(analyze, name):
    cause, advice, share = EXPECTED[name]
    before, after = (analyze(getattr(situations, name)(fixed), iteration="step") for fixed in (False, True))
    found = next(one for one in before["findings"][:2] if one.get("signature", one["code"]) == cause)
    named = f"Next: {title_in_a_sentence(found)}"
    assert advice in found["next_step"] and (found is before["findings"][0] or named in headline(before))
    saved = (before["window"]["window_ns"] - after["window"]["window_ns"]) / len(before["devices"])
    assert found["gain_ns"] == pytest.approx(share * saved, rel=0.05)
    assert "signature" not in found or cause not in [one.get("signature") for one in after["findings"]]


@pytest.mark.parametrize("build", [situations.copy_that_only_waits, situations.send_that_waits_beside_compute])
def test_a_wait_that_tops_the_summary_is_not_blamed(analyze, build):
    assert codes(analyze(build(), iteration="step")["findings"]) == ["kernel_bound"]
