"""gpuledger in someone else's repository."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pynvml
import pytest

from gpuledger.capture.inputs.packages import distributions_in, with_requirements
from gpuledger.capture.machine.gpus import Machine, probe_machine
from gpuledger.capture.machine.tools import find_tool
from gpuledger.common.errors import InputError
from gpuledger.pipeline.cache.outdated import why_not_run
from gpuledger.synthetic.timeline import Timeline

from support import ROOT, executable

PACKAGED = ("src", "workflow", "cuda_targets", "config", "profiles")
OUR_LIBRARY = Path(sysconfig.get_path("purelib"))


def copy_of_the_source(folder):
    for name in PACKAGED:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Snakefile", "environment.yml", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copyfile(ROOT / name, folder / name)
    return folder


def wheel_of(source):
    subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)  # by way of an sdist
    return next(source.glob("dist/*.whl"))


def git_url_of(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "source"]):
        subprocess.run(["git", *arguments], cwd=source, check=True)
    return f"git+{source.as_uri()}"


def link_requirements(library):
    """What the installed gpuledger declares that it needs, and nothing else. Installing that again takes a minute."""
    available = distributions_in(OUR_LIBRARY) | distributions_in(library)
    for entry in {own for name in with_requirements(["gpuledger"], available) for own in available[name].entries}:
        if not (library / entry).exists():
            (library / entry).symlink_to(OUR_LIBRARY / entry)
    assert (library / "snakemake").exists() and not (library / "scipy").exists()


@pytest.mark.parametrize("package", [wheel_of, pytest.param(git_url_of, marks=pytest.mark.slow)])
def test_init_then_run_from_a_clean_install(package, project, tmp_path):
    source = copy_of_the_source(tmp_path / "source")
    venv.create(tmp_path / "venv")
    install = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "--quiet"]
    subprocess.run([*install, "--no-deps", package(source)], check=True)
    link_requirements(next(tmp_path.glob("venv/lib/*/site-packages")))
    shutil.rmtree(source)

    def gpuledger(*arguments):
        command = [tmp_path / "venv/bin/gpuledger", *arguments]
        done = subprocess.run(
            command, cwd=project.folder, env=os.environ | project.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    gpuledger("init")
    config = project.folder / "config/config.yaml"
    config.write_text(
        config.read_text().replace("{name: cpu_only, builtin: cpu_only}", "{name: mine, command: sh work.sh}")
    )
    gpuledger("run")
    gpuledger("device-marks", "kernels")
    assert project.analysis("mine/local")["totals"]["kernel_count"] == 6
    assert "synthetic" in project.text("example/synthetic/report.md")
    assert (project.folder / "kernels/device_marks.cuh").is_file()


def test_init_overwrites_nothing(cli, project):
    project.write("config/config.yaml", "mine")
    project.write("results/.gitignore", "mine")
    assert "kept" in cli("init", project.folder).output
    assert (project.folder / "config/config.yaml").read_text() == project.text(".gitignore") == "mine"
    assert (project.folder / "config/config.schema.json").is_file()


def test_where_nsys_is_taken_from(tmp_path):
    first, second, third, fourth = (str(executable(tmp_path / name / "bin/nsys", "")) for name in "abcd")
    environment = {"GPULEDGER_NSYS": first, "PATH": str(tmp_path / "c/bin"), "CUDA_HOME": str(tmp_path / "d")}
    assert find_tool("nsys", second, environment) == first
    del environment["GPULEDGER_NSYS"]
    assert (find_tool("nsys", second, environment), find_tool("nsys", None, environment)) == (second, third)
    assert find_tool("nsys", None, environment | {"PATH": str(tmp_path)}) == fourth
    with pytest.raises(InputError, match="not an executable"):
        find_tool("nsys", str(tmp_path / "typo"), environment)


def states(output):
    return {line[8:18].strip(): line[:8].strip() for line in output.splitlines() if line[0] != " "}


def test_doctor_on_a_machine_that_is_ready(inside, cli, monkeypatch):
    machine = Machine([{"name": "T4"}], ["GPU-a"], "570.1", "12.8", inaccessible=1)
    monkeypatch.setattr("gpuledger.commands.doctor.probe_machine", lambda: machine)
    monkeypatch.setattr("gpuledger.commands.doctor.find_nvcc", lambda: str(inside.tools / "nvcc"))
    executable(inside.tools / "nvcc", "#!/bin/sh\necho 'Cuda compilation tools, release 12.9, V12.9.86'")
    # A STAND-IN for the driver, on which every call of the test capture succeeds.
    calls = re.findall(r'call\("(cu\w+)"', (ROOT / "src/gpuledger/capture/injected/trial.py").read_text())
    source = inside.write("cuda.c", "".join(f"int {call}() {{ return 0; }}\n" for call in calls))
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", inside.tools / "libcuda.so.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(inside.tools))
    monkeypatch.setattr("gpuledger.commands.doctor.export_sqlite", lambda nsys, report, folder: report)
    cli("init")
    done = cli("doctor")
    subjects = ["nsys", "ncu", "nvcc", "driver", "GPUs", "capture", "PyCUDA", "sampling", "config"]
    assert list(states(done.output)) == subjects
    assert done.exit_code == 0 and "0: T4, and 1 that cannot be accessed" in done.output
    assert states(done.output)["nvcc"] == "MISSING" and "`device_launch` cannot run" in done.output

    with (trace := Timeline()).range("trial"):
        trace.call("cuMemsetD8")
    monkeypatch.setenv("STAND_IN_DEFAULT_TRACE", str(trace.save(inside.tools / "blind.sqlite")))
    done = cli("doctor")
    assert done.exit_code == 1 and "lacks its GPU work" in done.output


@pytest.mark.parametrize(
    ("driver", "not_run"), [("12.9", []), ("12.8", ["device_launch"]), ("11.8", ["device_launch", "fused_kernel"])]
)
def test_a_target_that_the_driver_cannot_load_is_not_run(inside, monkeypatch, driver, not_run):
    nvcc = executable(inside.tools / "nvcc", "#!/bin/sh\necho 'Cuda compilation tools, release 12.9, V12.9.86'")
    monkeypatch.setattr("gpuledger.capture.machine.requirements.find_nvcc", lambda: str(nvcc))
    monkeypatch.setattr(
        "gpuledger.capture.machine.requirements.probe_machine", lambda: Machine([{"name": "T4"}], [""], "1", driver)
    )
    monkeypatch.syspath_prepend(inside.write("pycuda/__init__.py", "").parents[1])
    inside.configure(
        "workloads: [{name: device_launch, builtin: device_launch}, {name: fused_kernel, builtin: fused_kernel}]"
    )
    plan = inside.plan()
    reasons = {target.workload.name: why_not_run(plan, target) for target in plan.targets.values()}
    assert [name for name, reason in reasons.items() if reason] == not_run
    assert all(f"supports CUDA {driver}" in reasons[name] for name in not_run)


def test_one_gpu_that_cannot_be_opened_does_not_hide_the_others(monkeypatch):
    def handle(index):
        if index == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return index

    # A STAND-IN for the driver's library.
    answers = {
        **dict.fromkeys(("Init", "Shutdown", "SystemGetDriverVersion", "SystemGetCudaDriverVersion"), lambda: None),
        **dict.fromkeys(("DeviceGetClockInfo", "DeviceGetMaxClockInfo"), lambda *_: 1),
        "DeviceGetComputeRunningProcesses": lambda _: [],
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": handle,
        "DeviceGetName": "T{}".format,
        "DeviceGetUUID": "GPU-{}".format,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    machine = probe_machine()
    assert (machine.uuids, machine.problem, machine.inaccessible) == (["GPU-0", "GPU-2"], None, 1)


def test_a_conda_environments_own_nsys_comes_before_the_machines(tmp_path, monkeypatch):
    own = str(executable(tmp_path / "env/nsight-compute-2025.2.1/host/target-linux-x64/nsys", ""))
    old, loaded = (executable(tmp_path / name / "nsys", "") for name in ("cuda/bin", "module"))
    monkeypatch.setenv("PATH", str(old.parent))
    environment = {"CONDA_PREFIX": str(tmp_path / "env"), "PATH": str(old.parent), "CUDA_HOME": str(tmp_path / "cuda")}
    assert find_tool("nsys", None, environment) == own
    assert find_tool("nsys", None, environment | {"PATH": str(loaded.parent)}) == str(loaded)


def test_doctor_gives_a_remedy_for_each_failure(inside, cli, monkeypatch):
    monkeypatch.setattr("gpuledger.commands.doctor.probe_machine", lambda: Machine(problem="no driver"))
    monkeypatch.setattr("gpuledger.commands.doctor.find_tool", lambda *_: None)
    monkeypatch.setattr("gpuledger.commands.doctor.find_nvcc", lambda: None)
    monkeypatch.setattr("gpuledger.commands.doctor.PARANOIA", inside.write("paranoid", "4"))
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    inside.write("pycuda/__init__.py", "raise ImportError('libcuda.so.1 is missing')")
    inside.configure("worklaods: []")
    done = cli("doctor")
    assert done.exit_code == 1 and "ok" not in states(done.output).values()
    assert [line[0] == " " for line in done.output.splitlines()] == [False, True] * 8
