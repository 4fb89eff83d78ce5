"""The guides and recipes, followed as written, with the real nsys, Open MPI, PyTorch and nvcc, and no GPU."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

import gpuledger
from gpuledger.capture.machine.gpus import probe_machine

from support import ROOT, codes, mpi, needs, needs_nsys, paths, scope
from support.driver_stand_in import CUDA_PREFIX, HAS_CUDA_TOOLS
from support.manual import Reader, section

TORCH = Path(os.environ.get("GPULEDGER_TEST_TORCH", "/nonexistent"))
CAPTURES = ROOT / "tests/captures"
MS = 1_000_000
without_gpu = pytest.mark.skipif(bool(probe_machine().uuids), reason="the manual says what happens without a GPU")


def guide(name):
    return (ROOT / f"docs/guides/{name}.md").read_text()


@pytest.fixture(params=["in this process", pytest.param("in a shell", marks=pytest.mark.slow)])
def reader(request, real, cli, monkeypatch):
    """In an empty folder. Only the slow variant starts Snakemake, which would more than double the time."""
    (real.folder / "work.sh").unlink()
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    return Reader(cli if request.param == "in this process" else None, monkeypatch)


def put_first_on_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def comparison(folder):
    return json.loads(Path(folder, "comparison.json").read_text())


def test_find_the_bottleneck(reader, monkeypatch):
    monkeypatch.delenv("GPULEDGER_NSYS")
    reader.follow(guide("bottleneck"))
    analysis = gpuledger.read_analysis("results/example/synthetic")
    assert codes(analysis["findings"])[:2] == ["host_bound", "small_transfers"]
    assert re.search(r"convolve +24 +96000000", reader.output["query"])
    assert Path("results/example/synthetic/view/index.html").is_file()


@pytest.mark.capture
@needs_nsys
@without_gpu
def test_prove_a_change(reader):
    # The reader's own traces are two captures from an H100. Inputs are told apart by content.
    Path("before.nsys-rep").write_bytes((CAPTURES / "many_copies.sqlite").read_bytes())
    Path("after.nsys-rep").write_bytes((CAPTURES / "one_copy.sqlite").read_bytes())
    reader.follow(guide("prove"), times_vary=True)

    proof = comparison("gpuledger-profile/results/comparisons/loop-vs-main/local")
    timing = proof["timing"]["iteration"]
    assert proof["verdict"] == "faster"
    assert timing["before_ns"] - timing["after_ns"] == pytest.approx(30 * MS, rel=0.3)
    assert "step.load" in reader.output["show"] and "compute" not in reader.output["show"]
    assert comparison("comparison")["verdict"] == "inconclusive" and "300 copies became 1" in reader.output["compare"]


@pytest.mark.capture
@needs_nsys
@without_gpu
def test_guard_it(reader):
    reader.follow(section(guide("prove"), "1. Commit the baseline"))
    reader.run(re.search(r"(?m)^sed .*", guide("prove"))[0])
    reader.follow(guide("guard"), times_vary=True)

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], text=True).strip()

    culprit = git("rev-parse", "--short=12", "HEAD~1")
    assert f"first bad commit is {culprit}" in reader.output["bisect"] and f"at {culprit}" in reader.output["history"]
    assert (git("branch", "--show-current"), git("status", "--porcelain", "--untracked-files=no")) == ("main", "")
    history = Path("gpuledger-profile/results/loop/local/history")
    assert len(list(history.glob("records/*.json"))) == 3 and (history / "curves.svg").is_file()


@pytest.mark.capture
@mpi.needs_mpi
def test_many_gpus(reader, monkeypatch):
    shares_cores = {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    shares_cores["PRTE_MCA_hwloc_default_binding_policy"] = "none"
    for name, value in (mpi.VARIABLES | shares_cores | {"OMPI_CC": "cc"}).items():
        monkeypatch.setenv(name, value)
    put_first_on_path(monkeypatch, Path(mpi.MPIRUN).parent)
    reader.follow(guide("many-gpus"), times_vary=True)

    assert re.search(r"Processes\n.*In collectives +Wait", reader.output["show"])
    for folder in ("results/solver/local", "job"):
        analysis = gpuledger.read_analysis(folder)
        first = analysis["findings"][0]
        assert first["code"] == "straggler" and first["cause"].startswith("Rank 1 is last")
        assert "no_ranges" in codes(analysis["warnings"])
    early = next(process["communication"] for process in analysis["processes"] if process["rank"] == 0)
    assert early["wait_ns"] == pytest.approx(20 * 40 * MS, rel=0.3) and early["wait_ns"] > 0.8 * early["total_ns"]
    fixed = gpuledger.whatif("job", faster={"rank:1": 3})
    assert fixed["predicted_ns"] < 0.6 * fixed["recorded_ns"]


@pytest.mark.capture
@needs_nsys
@needs(TORCH.exists() and HAS_CUDA_TOOLS, "PyTorch, or the environment that lends it nvtx, is not installed")
def test_the_pytorch_recipe(reader, real, monkeypatch):
    # PyTorch's environment lacks nvtx. That of the CUDA tools has it, for the same Python.
    (lent := real.tools / "packages").mkdir()
    (lent / "nvtx").symlink_to(next(CUDA_PREFIX.glob("lib/python*/site-packages/nvtx")))
    monkeypatch.setenv("PYTHONPATH", str(lent))
    put_first_on_path(monkeypatch, TORCH / "bin")
    reader.follow(section(guide("recipes"), "PyTorch training"))

    under_nsys = gpuledger.read_analysis("results/train/local")
    stages = [scope(under_nsys, "step", name) for name in ("load", "forward", "backward", "optimizer")]
    assert [stage["instances"] for stage in stages] == [20] * 4 and under_nsys["iteration_summary"]["measured"] == 15
    under_torch = gpuledger.read_analysis("gpuledger-profile/results/train/local")
    assert ["Sequential_0", "Linear_1"] in [module["path"] for module in under_torch["modules"]]
    backward = Path("train.py").read_text().splitlines().index("            loss.backward()") + 1
    assert ("train.py", backward) in [(source["file"], source["line"]) for source in under_torch["sources"]]


@pytest.mark.capture
@needs_nsys
def test_the_server_recipe(reader, real, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    reader.follow(section(guide("recipes"), "An inference server").replace("8000", str(port)))

    analysis = gpuledger.read_analysis("results/serve/local")
    assert paths(analysis) == [("request",)] and len(analysis["iterations"]) == 50  # and none of the warm-up's 5
    assert scope(analysis, "request")["host_ns"] >= 50 * 5 * MS and real.processes() == []


@pytest.mark.capture
@needs_nsys
@needs(HAS_CUDA_TOOLS, "nvcc is not installed")
@without_gpu
def test_the_cpp_recipe(reader, monkeypatch):
    put_first_on_path(monkeypatch, CUDA_PREFIX / "bin")
    reader.follow(section(guide("recipes"), "A CUDA C++ program"))

    # To see the program's ranges, its failure is allowed.
    config = Path("config/config.yaml")
    config.write_text(config.read_text().replace("sources:", "exit_codes: [1], sources:"))
    reader.run("gpuledger run")
    analysis = gpuledger.read_analysis("results/solver/local")
    assert (analysis["status"], scope(analysis, "step")["instances"]) == ("gpu_not_traced", 100)
