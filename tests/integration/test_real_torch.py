"""Real PyTorch, on the CPU. GPULEDGER_TEST_TORCH names an environment that has it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import gpuledger
from gpuledger.analyses.code.work import MODELS

from support import ROOT, codes, needs, scope

PYTHON = Path(os.environ.get("GPULEDGER_TEST_TORCH", "/nonexistent"), "bin", "python")
pytestmark = needs(PYTHON.exists(), "PyTorch is not installed")

PROGRAM = """\
import os, sys, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(8, WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, x):
        return self.outer(self.inner(x).relu())

WIDTH, mode, steps = 16, sys.argv[1], int(sys.argv[2])
model = Net()
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
if mode == "train":
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(steps):
    with torch.profiler.record_function("batch"):
        loss = model(torch.ones(4, 8)).sum()
        if mode == "train":
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
torch.ones(64, 64) @ torch.ones(64, 64)
print("finished")
"""
FORWARD_FLOPS = 2 * 4 * 8 * 16 + 2 * 4 * 16


def test_flops_equal_torchs_own_count_and_its_invalid_json_is_read(tmp_path, analyze):
    names = [
        name.removeprefix("aten::") for name, model in MODELS.items() if model.keywords.keys() & {"causal", "stride"}
    ]
    script = ROOT / "tests/support/torch_operators.py"
    said = json.loads(subprocess.run([PYTHON, script, tmp_path, *names], stdout=subprocess.PIPE, check=True).stdout)
    ours = {name: analyze(tmp_path / f"{name}.json")["roofline"]["model_flops"] for name in said["flops"]}
    assert ours == said["flops"] and len(ours) == 5 and all(ours.values())

    assert len(said["arguments"]) >= 18
    meant = {
        "causal": ("is_causal", "custom_mask_type"),
        "stride": ("stride",),
        "padding": ("padding",),
        "dilation": ("dilation",),
    }
    for name, arguments in said["arguments"].items():
        positions = MODELS[f"aten::{name}"].keywords
        assert all(arguments[positions[key]] in words for key, words in meant.items() if key in positions), name
        assert [arguments[at] for at in positions.get("transposed", ())] in ([], ["output_padding", "groups"]), name

    with pytest.raises(ValueError, match="line"):
        json.loads((tmp_path / "awkward.json").read_text())
    awkward = analyze(tmp_path / "awkward.json")
    assert scope(awkward, "ProfilerStep#N", 'say "hi"')["instances"] == 1
    # One forward product and two backward ones count. The one that is recomputed does not.
    assert awkward["roofline"]["model_flops"] == 3 * 2 * 3 * 7 * 5
    assert sum(row["count"] for row in awkward["operators"] if row["name"] in ("aten::mm", "aten::addmm")) == 4


def test_training_against_a_revision_with_no_nsys(inside, monkeypatch):
    monkeypatch.setenv("GPULEDGER_NSYS", "/nonexistent")
    inside.git("init", "-qb", "main")
    inside.write("train.py", PROGRAM)
    inside.git("add", "train.py")
    inside.git("commit", "-qm", "Narrow")
    inside.write("train.py", PROGRAM.replace("= 16,", "= 32,"))
    options = "--profiler", "torch", "--against", "HEAD", "--repeats", "1", "--record-steps", "4"
    inside.gpuledger("profile", *options, "--", str(PYTHON), "train.py", "train", "20", GPULEDGER_NSYS="/nonexistent")
    results = inside.folder / "gpuledger-profile/results"
    analysis = gpuledger.read_analysis(results / "train/local")
    assert (
        analysis["status"],
        len(analysis["iterations"]),
        scope(analysis, "ProfilerStep#N", "batch")["instances"],
    ) == ("cpu_only", 4, 4)
    assert analysis["roofline"]["model_flops"] == 2 * (3 * FORWARD_FLOPS - 2 * 4 * 8 * 16)
    assert [row["path"] for row in analysis["modules"]] == [["Net_0"], ["Net_0", "Linear_0"], ["Net_0", "Linear_1"]]
    sources = {(row["file"], row["line"], row["function"]) for row in analysis["sources"]}
    # The lines of calls, and for the time between those each function's first line.
    lines = {"forward": (9, 10), "<module>": (1, 19, 20, 22, 23, 24)}
    assert sources == {("train.py", line, function) for function, own in lines.items() for line in own}
    assert analysis["provenance"]["further_run"] and "host_time_inflated" not in codes(analysis["warnings"])
    assert "finished" in next(results.glob("train/local/raw/logs/capture-1-*.log")).read_text()
    comparison = json.loads(next(results.glob("comparisons/*/local/comparison.json")).read_text())
    assert "aten::addmm" in [row["name"] for row in comparison["code"]["reshaped"]]
    # The weights are older than the trace, and torch gives no total of the host's memory.
    assert "memory" not in comparison and analysis["memory"]["above_start_bytes"] > 4 * 8 * 32


def test_inference_in_a_sweep_and_under_torchrun(inside):
    inside.write("run.py", PROGRAM)
    torchrun = f"{PYTHON}, -m, torch.distributed.run, --nproc-per-node, 2, --standalone, --local-addr, 127.0.0.1"
    common = "profiler: torch, backtraces: false, env: {GLOO_SOCKET_IFNAME: lo}"
    inside.configure(
        f"""
        workloads:
          - {{name: sweep, command: [{PYTHON}, run.py, infer, '{{n}}'], parameters: {{n: [8, 1]}}, {common}}}
          - {{name: job, launcher: [{torchrun}], command: [{PYTHON}, run.py, infer, 1000000000], {common},
              steps: {{skip: 2, record: 3, stop: true}}, scopes: {{warmup: 0}}}}
        """
    )
    inside.build()
    # The program's end follows the last call of the model, so that call is no whole step.
    short, once = (inside.analysis(f"sweep/local/variants/n-{count}") for count in (8, 1))
    assert [(row["name"], row["count"]) for row in short["operators"] if "mm" in row["name"]] == [("aten::addmm", 4)]
    assert (len(short["iterations"]), len(once["iterations"]), "no_steps" in codes(once["warnings"])) == (2, 0, True)
    assert "steps_of_model" in codes(short["warnings"])
    job = inside.analysis("job/local")
    assert [(own["rank"], own["iteration_summary"]["measured"]) for own in job["processes"]] == [(0, 3), (1, 3)]
    captured = {file: file.stat().st_mtime_ns for file in inside.folder.glob("results/**/capture/*.json")}
    inside.build()
    assert captured == {file: file.stat().st_mtime_ns for file in captured}
