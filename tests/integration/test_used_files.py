"""What a capture is seen to use decides when it is made again. These run the real nsys."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpuledger.pipeline.drift import drift_notes
from gpuledger.pipeline.reuse import write_planned

from gpuledger.pipeline.outdated import measurements_to_make
from gpuledger.pipeline.plan import Plan

from support import codes, executable, needs_nsys
from support.jobs import capture, failure, report

pytestmark = [pytest.mark.capture, needs_nsys]


def is_stale(project):
    return bool(measurements_to_make(project.plan().targets["w/local"]))


def edits_that_count(project, *names):
    """Each is undone before the next."""
    assert not is_stale(project)
    counted = []
    for name in names:
        content = Path(name).read_bytes()
        Path(name).write_bytes(content + b"\n")
        counted += [name] * is_stale(project)
        Path(name).write_bytes(content)
    return counted


def test_python_needs_no_sources(real, tmp_path, monkeypatch):
    outside = executable(tmp_path / "library/editable.py", "")
    real.write(
        "app/__main__.py",
        """
        import sys, editable, installed, sitecustomize
        from app import model
        assert sitecustomize.IS_THE_USERS and not any("gpuledger-" in entry for entry in sys.path)
        open("kernels/scale.cu").read(), open(".env", "r+").read()
        open("state.txt").read(), open("state.txt", "a").write("again")
    """,
    )
    others = ["app/unused.py", "venv/site-packages/installed.py", "state.txt"]
    used = ["app/__init__.py", "app/model.py", "kernels/scale.cu", ".env"]
    for name in (*used, *others):
        real.write(name, "")
    real.write("venv/site-packages/sitecustomize.py", "IS_THE_USERS = True")
    subprocess.run([sys.executable, "-m", "compileall", "-q", "app"], check=True)
    monkeypatch.setenv("PYTHONPATH", f"{outside.parent}:venv/site-packages")
    published = capture(real.target("command: PYTHON -m app"))["source_digests"]
    assert "app/model.py" in published and ".env" not in published
    used += ["app/__main__.py", str(outside)]
    assert edits_that_count(real, *used, *others) == used
    real.write("app/unused.py", "edited")
    assert drift_notes(real.plan()) == {}
    # A compiled library could read the one, and the workload both reads and writes the other.
    for name in ("data.parquet", "state.txt"):
        real.write(name, "edited")
    assert "(`data.parquet`, `state.txt`)" in drift_notes(real.plan())["w/local"]
    Path("app/model.py").unlink()
    assert is_stale(real)


def test_a_shell_a_program_by_its_path_and_hidden_sources(real, tmp_path):
    program = executable(tmp_path / "build/program", '#!/bin/sh\n. ./settings.sh\nsh -c "$1" # see notes.txt\n')
    names = ["settings.sh", "sub/inner.py", "sub/helper.py", "conf/.hidden", "conf/.x.swp", "notes.txt"]
    for name in names:
        real.write(name, "import helper" * (name == "sub/inner.py"))
    outside = str(executable(tmp_path / "options.txt", ""))
    Path(outside).chmod(0o644)
    capture(real.target(f"command: [{program}, 'cd sub && PYTHON inner.py > out.txt', --in={outside}], sources: conf"))
    assert edits_that_count(real, outside) == [outside]
    assert edits_that_count(real, str(program), *names, "sub/out.txt") == [str(program), *names[:4]]
    real.write("conf/.new", "")
    assert is_stale(real)


def test_inherited_variables_that_change_the_gpus_work(real, monkeypatch):
    target = real.target("command: 'true', env: {NCCL_DEBUG: INFO}")
    capture(target)
    counted = []
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "NCCL_DEBUG", "CUDA_HOME", "EDITOR"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "1")
            counted += [name] * is_stale(real)
    assert counted == ["CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING"]

    # A cluster job keeps to the plan, whatever its own environment is.
    write_planned(target.result, target.planned)
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    assert Plan(target.config, is_on_node=True).targets["w/local"].capture_key == target.capture_key


def test_a_module_that_is_edited_while_it_runs(real):
    real.write("model.py", "")
    real.write("app.py", "import model, os; os.system('echo >> model.py')")
    assert "sources_changed" in codes(report(real.target("command: PYTHON app.py"))["warnings"])
    assert is_stale(real)


def test_the_last_good_capture_outlives_a_failed_one(real, capsys):
    real.write("model.py", "")
    real.write("app.py", "import model")
    first = real.target("command: PYTHON app.py")
    capture(first)
    real.write("model.py", "raise SystemExit(3)")
    second = real.plan().targets["w/local"]
    assert second.manifest(second.run("1")) != first.manifest(first.run("1"))  # or Snakemake would delete it
    failure(capsys, capture, second)
    real.write("model.py", "")
    assert not is_stale(real)


def test_an_edit_captures_again_or_labels_the_report_even_in_a_clone(real, tmp_path):
    real.write("model.py", "NAME = 'old'")
    real.write("app.py", "import nvtx, model\nwith nvtx.annotate(model.NAME): pass")
    real.target("command: PYTHON app.py}, {name: other, builtin: synthetic_example")
    real.gpuledger("run", "w")
    real.write("model.py", "NAME = 'newer'")
    real.gpuledger("run", "w")
    assert real.analysis("w/local")["scopes"][0]["path"] == ["newer"]
    assert "Nothing to be done" in real.gpuledger("run", "w")

    real.write(".gitignore", "__pycache__/")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "results"], ["clone", ".", tmp_path / "clone"]):
        real.git(*arguments, *["-q"] * (arguments[0] != "add"))
    real.folder = tmp_path / "clone"
    real.gpuledger("run", "other")
    assert "Out of date" not in real.text("w/local/report.md")
    real.write("model.py", "NAME = 'newest'")
    real.gpuledger("run", "other")
    assert "Out of date" in real.text("w/local/report.md")


@pytest.mark.parametrize("in_git", [False, True])
def test_where_it_is_unknown_a_changed_tree_is_said(real, in_git):
    real.write("main.c", "")
    real.write(".gitignore", "*.o")
    if in_git:
        real.git("init", "-q")
    capture(real.target("command: [sh, -c, 'cat *.c; date > out.log']"))
    os.utime("main.c")
    real.write("out.log", "from another capture")
    assert drift_notes(real.plan()) == {}
    real.write("main.c", "edited")
    real.write("main.o", "")
    assert f"(`main.c`{', `main.o`' * (not in_git)})" in drift_notes(real.plan())["w/local"]
    if in_git:
        for output in (real.gpuledger("run"), real.snakemake(), real.text("README.md")):
            assert "The working tree has changed since the capture (`main.c`)" in output
