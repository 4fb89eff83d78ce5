"""gpuledger in someone else's repository."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from gpuledger.capture.gpus import Machine
from gpuledger.capture.tools import find_tool
from gpuledger.common.errors import InputError

from support import ROOT, executable

PACKAGED = ("src", "workflow", "cuda_targets", "config", "profiles")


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


@pytest.mark.parametrize("package", [wheel_of, git_url_of])
def test_init_then_run_from_a_clean_install(package, project, tmp_path):
    source = copy_of_the_source(tmp_path / "source")
    venv.create(tmp_path / "venv")
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "venv/bin/python",
        "install",
        "--quiet",
        "--no-compile",
    ]
    subprocess.run([*install, "--constraint", ROOT / "requirements.lock", package(source)], check=True)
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
    monkeypatch.setattr(
        "gpuledger.pipeline.doctor.probe_machine", lambda: Machine([{"name": "T4"}], ["GPU-a"], "580.1", "13.0")
    )
    cli("init")
    done = cli("doctor")
    assert list(states(done.output)) == ["nsys", "ncu", "nvcc", "driver", "GPUs", "PyCUDA", "sampling", "config"]
    assert done.exit_code == 0 and "0: T4" in done.output


def test_doctor_gives_a_remedy_for_each_failure(inside, cli, monkeypatch):
    monkeypatch.setattr("gpuledger.pipeline.doctor.probe_machine", lambda: Machine(problem="no driver"))
    monkeypatch.setattr("gpuledger.pipeline.doctor.find_tool", lambda *_: None)
    monkeypatch.setattr("gpuledger.pipeline.doctor.find_nvcc", lambda: None)
    monkeypatch.setattr("gpuledger.pipeline.doctor.PARANOIA", inside.write("paranoid", "4"))
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    inside.write("pycuda/__init__.py", "raise ImportError('libcuda.so.1 is missing')")
    inside.configure("worklaods: []")
    done = cli("doctor")
    assert done.exit_code == 1 and "ok" not in states(done.output).values()
    assert [line[0] == " " for line in done.output.splitlines()] == [False, True] * 8
