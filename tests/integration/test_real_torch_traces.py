"""Public traces of the PyTorch profiler, against the figures that come with them."""

import re

import pytest

import gpuledger
from gpuledger.report.headline import headline

from support import REAL_TRACES
from support.reports import assert_readable

FOLDER = REAL_TRACES / "pytorch"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"the real traces are not at {FOLDER}")
HEADLINES = {
    "alexnet_streams": "Start-up cost.*cudaDeviceGetStreamPriorityRange",
    "bert_h100": "Dispatch bound.*inflates",
    "bert_mi300": "Host bound.*many operators.*inflates",
    "compiled_triton": "GPU bound.*bound by compute",
    "dlrm_8_ranks": "waiting for peers. Rank 7 is last to 5 of its 8",
    "mlp_eager": "Dispatch bound",
    "mlp_graph": "GPU bound",
    "one_rank_of_a_job": "Host bound",
    "qwen_h100": "GPU bound. Unfused kernels.*chains of elementwise",
    "resnet_no_workers": "Host bound.*no worker processes",
    "resnet_4_workers": "Dispatch bound",
    "resnet_modules_mi300": "Exposed communication.*is unknown",
    "vllm_decode_graph": "GPU bound.*matmul",
}


def known_rows(name):
    """From the tables in the README beside the traces."""
    rows = re.findall(rf"(?m)^\| {name}(?:, summed)? \|(.*)\|$", (FOLDER / "README.md").read_text())
    return [[int(cell.replace(",", "")) for cell in row.split("|") if re.fullmatch(r" [\d,]+ ", cell)] for row in rows]


@pytest.mark.parametrize("name", HEADLINES)
def test_figures_and_headline(name, tmp_path):
    analysis = gpuledger.analyze(FOLDER / name if (FOLDER / name).is_dir() else FOLDER / f"{name}.json.gz", tmp_path)
    assert_readable(tmp_path / "report.md")
    (counts, of_code, *_), totals = known_rows(name), analysis["totals"]
    assert [totals["kernel_count"], totals["cumulative_kernel_ns"], totals["transfer_count"]] == counts[:3]
    assert len(analysis["iterations"]) == (8 if "job" in analysis else counts[3])
    assert all(check["passed"] for check in analysis["checks"]) and re.search(HEADLINES[name], headline(analysis))
    assert not [row for row in analysis["operators"] if row["unknown_because"] == "over_peak"]
    if of_code:
        products = (row["flops"] for row in analysis["operators"] if re.fullmatch("aten::(b?add)?b?mm", row["name"]))
        linear = (
            row["total"]["cumulative_kernel_ns"] - row["backward_kernel_ns"]
            for row in analysis["modules"]
            if row["class"] == "Linear"
        )
        assert [sum(products), analysis["memory"]["peak_allocated_bytes"], sum(linear)] == of_code
