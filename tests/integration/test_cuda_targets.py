import json
import re
import subprocess
import sys
from functools import cache

import pytest

from gpuledger.analyses.quality.expectations import expectation_checks
from gpuledger.commands.pairs import PAIRS, Repeat, judge
from gpuledger.common.locations import CUDA_TARGETS
from gpuledger.config.load import load_config, parse_config
from gpuledger.synthetic.example import write_example
from gpuledger.synthetic.timeline import ms, us

from support import ROOT, SUPPORT, needs
from support.driver_stand_in import ENVIRONMENT, HAS_CUDA_TOOLS, NVCC, as_timeline, build_driver, record
from support.ranks import Job

PROGRAMS = sorted(file.stem for file in CUDA_TARGETS.glob("*.yaml") if file.with_suffix(".py").exists())
PAIRED = [pair.name for pair in PAIRS]
ARCHITECTURES = (75, 80, 90, 120)
needs_cuda_tools = needs(HAS_CUDA_TOOLS, "set GPULEDGER_TEST_CUDA to a conda environment with PyCUDA and nvcc")


def declaration(name):
    return parse_config({"workloads": [{"name": name, "builtin": name}]}, "test").workloads[0]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


def parameter_bytes(name, tmp_path):
    """For each kernel, the size of its parameters as nvcc lays them out."""
    if not (CUDA_TARGETS / f"{name}.cu").exists():
        return {}
    command = [NVCC, "--ptx", "-rdc=true", "-arch=sm_80", CUDA_TARGETS / f"{name}.cu", "-o", tmp_path / "k.ptx"]
    subprocess.run(command, env=ENVIRONMENT, check=True)
    sizes = {}
    for kernel, parameters in re.findall(r"\.entry (\w+)\(([^)]*)\)", (tmp_path / "k.ptx").read_text()):
        sizes[kernel] = 0
        for width in (int(bits) // 8 for bits in re.findall(r"\.param \.\w(\d+)", parameters)):
            sizes[kernel] += -sizes[kernel] % width + width
    return sizes


@needs_cuda_tools
@pytest.mark.parametrize("source", sorted(CUDA_TARGETS.glob("*.cu")), ids=lambda source: source.name)
def test_every_kernel_compiles(source, tmp_path):
    codes = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in ARCHITECTURES]
    command = [NVCC, "--fatbin", "-rdc=true", "--Werror=all-warnings", *codes, source, "-o", tmp_path / "k.fatbin"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_cuda_tools
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("late_rank", *PAIRED)])
def test_host_code_does_what_is_declared(name, driver, analyze, tmp_path):
    events, declared = record(CUDA_TARGETS / f"{name}.py", driver, tmp_path / "recording"), declaration(name)
    result = analyze(as_timeline(events), iteration=declared.scopes.iteration)
    # Times need a GPU.
    checks = [check for check in expectation_checks(result, declared.expect) if not check["subject"].endswith("_ns")]
    assert len(checks) > 4
    assert [check for check in checks if not check["passed"]] == []
    passed = {(details[0], int(details[2])) for event, *details in events if event == "kernel"}
    assert passed <= parameter_bytes(name, tmp_path).items()


@needs_cuda_tools
def test_the_nccl_target_makes_the_calls_that_it_declares(driver, tmp_path):
    """Both ranks, over a STAND-IN for NCCL that fails unless each has the same id and sends 250,000 floats."""
    subprocess.run(
        ["cc", "-shared", "-fPIC", SUPPORT / "nccl_stand_in.c", "-o", driver.with_name("libnccl.so.2")], check=True
    )
    events = record(CUDA_TARGETS / "late_rank.py", driver, tmp_path / "recording")
    assert [details[0] for event, *details in events if event == "kernel"].count("spin") == 2 * 6
    assert [details[0] for event, *details in events if event == "push"].count("exchange") == 2 * 5


def test_the_nccl_targets_declaration_fits_its_design_and_no_other(analyze):
    def failed(late):
        job = Job(2, payloads=True)
        job.join()
        for _ in range(5):
            with job.range("iteration"):
                with job.range("compute"):
                    job.compute(lambda rank: ms(30 if rank == late else 10), "spin")
                with job.range("exchange"):
                    job.collective(lasts=us(50))
        checks = expectation_checks(
            analyze(job.trace, iteration="iteration", warmup=1), declaration("late_rank").expect
        )
        return [check["subject"] for check in checks if not check["passed"]]

    assert (failed(1), failed(0)) == ([], ["totals: straggler"])
    assert "iteration.exchange: wait_ns" in failed(None)


@needs_cuda_tools
def test_a_declaration_does_not_fit_its_twin(driver, analyze, tmp_path):
    result = analyze(as_timeline(record(CUDA_TARGETS / "one_copy.py", driver, tmp_path / "r")), iteration="iteration")
    failed = [
        check["subject"]
        for check in expectation_checks(result, declaration("many_copies").expect)
        if not check["passed"]
    ]
    assert failed == ["totals: transfer_count", "iteration.read boxes: DtoH pageable count"]


@needs_cuda_tools
def test_the_helper_reads_the_headers_layout(driver, tmp_path):
    events = record(CUDA_TARGETS / "device_launch.py", driver, tmp_path / "recording")
    marks = [json.loads(details[0].partition(" ")[2]) for event, *details in events if event == "mark"]
    assert marks[:2] == [["first_child", "parent", 1_000, 5_000_000], ["second_child", "parent", 5_001_000, 5_000_000]]


def test_the_cpu_only_target_does_not_import_pycuda():
    command = [sys.executable, "-X", "importtime", CUDA_TARGETS / "cpu_only.py"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "nvtx" in imports and "pycuda" not in imports


@pytest.mark.parametrize("config, left_out", [("config.yaml", PAIRED), ("validation.yaml", [])])
def test_every_target_is_in_the_shipped_configs(config, left_out):
    shipped = {workload.builtin for workload in load_config(ROOT / "config" / config).workloads}
    assert set(PROGRAMS) - shipped == set(left_out)


@pytest.fixture(scope="module")
def sides(driver, tmp_path_factory):
    """For a pair: the workload and the recording of its fault, and of its fix, as `validate` runs them."""
    workloads = {workload.name: workload for workload in load_config(ROOT / "config/validation.yaml").workloads}

    @cache
    def side(name):
        workload, recording = workloads[name], tmp_path_factory.mktemp(name) / "recording"
        return workload, record(CUDA_TARGETS / f"{workload.builtin}.py", driver, recording, **workload.env)

    return lambda pair: (side(pair.name), side(pair.fixed_name))


def analyze_as_declared(analyze, workload, trace):
    settings = workload.model_dump(include={"scopes", "thresholds"}, exclude_defaults=True)
    return analyze(trace, config=json.dumps(settings))


@needs_cuda_tools
@pytest.mark.parametrize("pair", PAIRS, ids=PAIRED)
def test_both_sides_of_a_pair_do_what_is_declared(pair, sides, analyze, tmp_path):
    sizes, windows = parameter_bytes(pair.name, tmp_path), []
    for workload, events in sides(pair):
        result = analyze_as_declared(analyze, workload, as_timeline(events))
        checks = expectation_checks(result, workload.expect)
        assert len(checks) > 4 and [check for check in checks if not check["passed"]] == []
        if "nvcc" in workload.requires:
            assert {(details[0], int(details[2])) for event, *details in events if event == "kernel"} == sizes.items()
        windows.append(result["steady"]["window_ns"])
    assert windows[1] < 0.8 * windows[0]


@needs_cuda_tools
@pytest.mark.parametrize("pair", PAIRS, ids=PAIRED)
def test_a_pair_meets_the_bar_on_plausible_times(pair, sides, analyze):
    def repeat(workload, events):
        result = analyze_as_declared(analyze, workload, as_timeline(events))
        return Repeat(analyze.out, result)

    outcome = judge(pair, *([repeat(*side)] for side in sides(pair)))
    assert outcome.state == "passed", outcome


@needs_cuda_tools
def test_the_graph_holds_the_launches_that_it_replaces(sides):
    _, (_, events) = sides(PAIRS[PAIRED.index("tiny_launches")])
    assert [details[0] for event, *details in events if event == "graph"] == ["500"] * 12


@pytest.mark.parametrize("name", PAIRED)
def test_a_slow_iteration_does_not_lengthen_the_warm_up_of_a_pair(name, analyze, trace):
    for lasts in (50, 50, 30, *[10] * 9):
        with trace.range("iteration"):
            trace.kernel("step", lasts=ms(lasts))
            trace.sync()
    steady = analyze_as_declared(analyze, declaration(name), trace)["steady"]
    assert steady["busy_ns"] == ms(30 + 9 * 10)


def test_expectations_fail_when_they_should(analyze, tmp_path):
    result = analyze(write_example(tmp_path / "example.sqlite"), iteration="iteration")
    wrong = [
        {"kernel_count": 47},
        {"status": "cpu_only"},
        {"scope": "inference", "projected_ns": {"min": "90ms"}},
        {"scope": "resize"},  # two scopes end so
        {"scope": "nowhere"},
        {"scope": "preprocessing", "kernels": {"convolve": {"min": 1}}},
        {"transfers": [{"direction": "DtoH", "dst_memory": "pinned", "count": 1_200}]},
        {"stack_frames": {"convolve": "main"}},
    ]
    for expectation in (
        parse_config({"workloads": [{"name": "w", "trace": "t", "expect": wrong}]}, "test").workloads[0].expect
    ):
        assert not expectation_checks(result, [expectation])[-1]["passed"], expectation
