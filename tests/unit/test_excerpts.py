import shlex

import pytest

import gpuledger
from gpuledger.synthetic.timeline import Timeline, ms

from support import codes, message, paths, scope


def steps(waits=True):
    """Kernel n runs from 10 n + 1 ms, for 9 ms."""
    trace = Timeline()
    with trace.range("zoo"), trace.range("all"):
        for number in range(10):
            trace.now = ms(10 * number + 0.5) if waits else trace.now
            with trace.range("step"):
                trace.kernel("k", at=ms(10 * number + 1), lasts=ms(9))
                waits and trace.sync()
    return trace


def test_only_that_time_is_counted(analyze):
    result = analyze(steps(), iteration="step", from_ns="25ms", to_ns=ms(65))
    assert (result["totals"]["kernel_count"], len(result["iterations"])) == (4, 3)  # the fourth is cut at 65 ms
    assert paths(result) == [("zoo",), ("zoo", "all"), ("zoo", "all", "step")]
    assert scope(result, "zoo")["host_ns"] == ms(40)
    assert codes(result["warnings"]) == ["synthetic", "excerpt"] and result["unexplained_waits"] == []
    assert "from 0.025 s up to 0.065 s" in message(result, "excerpt")


def test_work_keeps_its_scope_when_the_host_was_far_ahead(analyze):
    result = analyze(steps(waits=False), iteration="step", from_ns="30ms", to_ns="60ms")
    assert (scope(result, "zoo", "all", "step")["total"]["kernel_count"], len(result["iterations"])) == (3, 3)


def test_the_flags_and_the_command_that_repeats_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps().save(tmp_path / "t.sqlite")
    assert "2 kernels" in cli("analyze", "t.sqlite", "--out", "a", "--from", ".08s", "--find-iterations").output
    assert "2 kernels" in cli(*shlex.split(gpuledger.read_analysis("a")["provenance"]["reproduce"])[1:]).output


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--from", "2"], "a number and a unit"),
        (["--from", "5ms", "--to", "5ms"], "must lie after"),
        (["--from", "3s"], "from 0.001 s to 0.1 s"),
        (["--to", "99999999999999999999s"], "less than"),
    ],
)
def test_bad_times(cli, tmp_path, flags, said):
    done = cli("analyze", steps().save(tmp_path / "t.sqlite"), "--out", tmp_path / "a", *flags)
    assert done.exit_code == 2 and said in done.output
