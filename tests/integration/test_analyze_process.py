"""`gpuledger analyze` in a process of its own."""

import os
import pty
import subprocess
import sys

import pytest

from gpuledger.common.files import files_under
from gpuledger.synthetic.example import write_example


@pytest.fixture
def example(tmp_path):
    return write_example(tmp_path / "example.sqlite")


def test_the_same_input_gives_the_same_bytes(example, tmp_path):
    for seed in "12":
        command = [sys.executable, "-m", "gpuledger", "analyze", example, "--out", tmp_path / seed, "--perfetto"]
        subprocess.run([*command, "--iteration", "iteration"], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    first, second = (
        {name: (tmp_path / seed / name).read_bytes() for name in files_under(tmp_path / seed)} for seed in "12"
    )
    assert first == second
    assert {"report.md", "iterations.svg", "timeline.perfetto.json.gz", "tables/calls.parquet"} < first.keys()


def test_analyze_imports_neither_snakemake_nor_pandas(example, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "gpuledger", "analyze", example, "--out", tmp_path / "out"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pyarrow" in imports and "snakemake" not in imports and "pandas.core" not in imports


def test_progress_shows_on_a_terminal(example, tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "gpuledger", "analyze", example, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        while b"warning" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"Reading the trace" in shown
