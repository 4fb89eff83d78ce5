"""When a capture is made again. The captures run in this process, most of them under the stand-in for nsys."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from gpuledger.capture.machine.gpus import Machine
from gpuledger.pipeline.cache.outdated import measurements_to_make
from gpuledger.pipeline.plan.plan import read_plan, write_plan

from support import codes, executable, needs_nsys, story
from support.jobs import capture, failure, report


def changes(project, name="w/local"):
    """What the next run would say has changed."""
    target = project.plan().targets[name]
    assert bool(target.recalled.changed) <= bool(measurements_to_make(target))
    return target.recalled.changed or ["(unsettled)"] * bool(measurements_to_make(target))


def edits_that_count(project, *names):
    """Each is undone before the next."""
    assert changes(project) == []
    counted = []
    for name in names:
        content = Path(name).read_bytes()
        Path(name).write_bytes(content + b"\n")
        counted += [name] * bool(changes(project))
        Path(name).write_bytes(content)
    return counted


def environment(folder):
    """Returns its site-packages."""
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/*/site-packages"))


def install(library, name, version="1", requires=(), text=""):
    for old in library.glob(f"{name}-*.dist-info/*"):
        old.unlink()
    for old in library.glob(f"{name}-*.dist-info"):
        old.rmdir()
    info = f"{name}-{version}.dist-info"
    executable(library / name / "__init__.py", f"{text}\nversion = {version!r}")
    executable(library / info / "METADATA", "".join(f"Requires-Dist: {own}\n" for own in requires))
    executable(library / info / "RECORD", f"{name}/__init__.py,,\n{info}/RECORD,,\n../../../bin/{name},,\n")
    return library / info


@pytest.mark.parametrize("in_git", [False, True])
def test_every_file_of_the_project_counts_but_prose_and_ours(inside, in_git):
    counted = ["unused.py", "data/table.sqlite", "ml-packages/model.py", ".env", ".cache/plan", "results/mine.csv"]
    others = ["README.md", "docs/a.rst", "config/config.yaml", "own.j2", "__pycache__/a.pyc", ".work.sh.swp"]
    for name in (*counted, *others):
        inside.write(name, "")
    inside.write(".gitignore", "data\n.cache")
    if in_git:
        inside.git("init", "-q")
    capture(inside.target("command: sh work.sh, template: own.j2"))
    if in_git:
        story.commit(inside)
    os.utime("unused.py")
    assert edits_that_count(inside, *counted, *others) == counted
    inside.write("data/new", "")
    assert changes(inside) == ["`data/new`"]
    Path("data/new").unlink()
    Path("unused.py").unlink()
    assert changes(inside) == ["`unused.py`"]


def test_a_project_under_a_folder_that_is_named_like_a_library(project, monkeypatch):
    project.folder = project.folder.parent / "ml-packages/project"
    project.write("model.py", "")
    project.target("command: 'true'")
    project.build()
    project.write("model.py", "edited")
    assert "Capturing w/local again: `model.py` changed." in project.build()


def test_what_gpuledger_wrote_elsewhere_in_the_project_does_not_count(inside, cli):
    inside.target("command: sh work.sh")
    inside.build()
    assert cli("analyze", inside.tools / "default.sqlite", "--out", "before").exit_code == 0
    assert cli("view", "before").exit_code == cli("init").exit_code == 0
    assert changes(inside) == []
    inside.write("before/tables/mine.txt", "")
    assert changes(inside) == ["`before/tables/mine.txt`"]


def test_what_the_command_or_env_names_counts_wherever_it_lies(inside, tmp_path):
    names = [str(executable(tmp_path / "outside" / name, "")) for name in ("a/in.txt", "b.cfg", "c/d/e", "f.bin", "g")]
    program = str(executable(tmp_path / "bin/solver", "#!/bin/sh"))
    inside.write("prompt.md", "")
    outside = tmp_path / "outside"
    env = f"{{DATA: '/nowhere:{outside}/c', PATH: '/bin:/usr/bin:{tmp_path}/bin', OUT: /dev/null}}"
    capture(
        inside.target(f"command: [solver, {outside}/a, --in={names[1]}, '{outside}/*.bin', prompt.md, /], env: {env}")
    )
    assert edits_that_count(inside, *names, program, "prompt.md") == [*names[:4], program, "prompt.md"]


def test_prose_counts_in_a_folder_that_the_command_names_but_for_the_one_it_runs_in(inside):
    for name in ("prompts/deep/p.md", "README.md"):
        inside.write(name, "")
    capture(inside.target("command: [sh, work.sh, prompts, .]"))
    assert edits_that_count(inside, "prompts/deep/p.md", "README.md") == ["prompts/deep/p.md"]


@pytest.mark.parametrize("sent", ["> run.log", "| tee run.log", "| cat | cat > run.log"])
def test_the_file_that_our_output_is_sent_to_is_ours(inside, sent):
    inside.write("ask.py", "from gpuledger.pipeline.cache.present import _output_files as f; print(*f())")
    subprocess.run(f"{sys.executable} ask.py 2>&1 {sent}", shell=True, check=True, stdout=subprocess.DEVNULL)
    assert str(inside.folder / "run.log") in Path("run.log").read_text()


def test_a_large_folder_counts_as_one_and_too_many_files_are_never_reused(inside, monkeypatch):
    monkeypatch.setattr("gpuledger.capture.inputs.files.LARGE_FOLDER", 2)
    for name in "abc":
        inside.write(f"data/{name}", "")
    capture(inside.target("command: sh work.sh"))
    assert changes(inside) == []
    inside.write("data/b", "edited")
    assert changes(inside) == ["`data/`"]
    monkeypatch.setattr("gpuledger.pipeline.cache.changes.MOST_FILES", 1)
    capture(inside.plan().targets["w/local"])
    assert "too many to check (narrow them with `sources`)" in changes(inside)[0]


def test_a_file_too_large_to_digest_goes_by_its_times(inside, monkeypatch):
    monkeypatch.setattr("gpuledger.capture.inputs.files.MOST_DIGESTED_BYTES", 0)
    os.utime(inside.write("weights", "old"), (1, 1))
    capture(inside.target("command: 'true'"))
    assert changes(inside) == []
    os.utime(inside.write("weights", "new"), (1, 1))
    assert changes(inside) == ["`weights`"]


def test_sources_narrow_the_projects_files_but_not_the_code_that_ran(inside):
    environment(inside.tools / "env")
    counted, others = ["kernels/a.cu", "kernels/.hidden", "app.py", "model.py"], ["unused.py", "data.bin"]
    for name in (*counted, *others):
        inside.write(name, "import model" * (name == "app.py"))
    capture(inside.target(f"command: [{inside.tools}/env/bin/python, -B, app.py], sources: kernels"))
    assert edits_that_count(inside, *counted, *others) == counted


@pytest.mark.parametrize("command", ["[ENV/bin/python, -B, app.py]", "[sh, -c, '. ./choose.sh; python -B app.py']"])
def test_the_interpreters_packages_count_editable_ones_too(inside, tmp_path, command):
    library, source = environment(tmp_path / "env"), executable(tmp_path / "checkout/lib/kernel.cu", "")
    install(library, "torch")
    origin = f'{{"url": "{source.parents[1].as_uri()}", "dir_info": {{"editable": true}}}}'
    executable(install(library, "lib") / "direct_url.json", origin)
    by_path = executable(tmp_path / "plain/module.py", "")
    executable(library / "plain.pth", str(by_path.parent))
    executable(library / "sitecustomize.py", "IS_THE_USERS = True")
    inside.write(
        "app.py", "import sys, sitecustomize as s; assert s.IS_THE_USERS and 'gpuledger-' not in str(sys.path)"
    )
    inside.write("choose.sh", f"PATH={tmp_path}/env/bin:$PATH")
    capture(inside.target(f"command: {command}".replace("ENV", str(tmp_path / "env"))))
    assert edits_that_count(inside, str(source), str(by_path)) == [str(source), str(by_path)]
    install(library, "torch", "2")
    assert changes(inside) == ["the package `torch`", "the package `torch-1`", "the package `torch-2`"]


def test_upgrading_gpuledger_and_what_only_it_needs_does_not_count(inside):
    library = environment(inside.folder / ".venv")
    install(library, "gpuledger", requires=["snakemake[reports]", "numpy", "nvtx", "dropped", "scipy; extra == 'dev'"])
    install(library, "snakemake", requires=["pygments; extra == 'reports'"])
    install(library, "torch", requires=["numpy"])
    for name in ("pygments", "numpy", "nvtx", "scipy", "dropped"):
        install(library, name)
    capture(inside.target("command: [.venv/bin/python, -Bc, import nvtx]"))
    install(library, "gpuledger", "2", requires=["snakemake[reports]", "numpy", "nvtx", "added"])
    install(library, "snakemake", "2", requires=["pygments; extra == 'reports'"])
    for name in ("pygments", "added"):
        install(library, name, "2")
    assert changes(inside) == []
    for name in ("numpy", "nvtx", "scipy"):  # which torch needs, the workload imports, and the user chose
        install(library, name, "2")
        assert f"the package `{name}`" in changes(inside)


def test_inherited_variables_count_but_for_those_that_vary(inside, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    target = inside.target("command: 'true', env: {MODE: fast}")
    capture(target)
    counted = []
    for name in ("BATCH", "TOKEN", "CUDA_VISIBLE_DEVICES", "MODE", "SHLVL", "SSH_TTY", "SLURM_JOB_ID", "TERM"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "5")
            counted += changes(inside)
    assert counted == [f"the variable `{name}`" for name in ("BATCH", "TOKEN", "CUDA_VISIBLE_DEVICES")]
    assert "hush" not in target.manifest(target.run("1")).with_name("inputs.json").read_text()

    # A cluster job keeps to the plan, whatever its own environment is.
    write_plan(plan := inside.plan())
    monkeypatch.setenv("BATCH", "5")
    assert read_plan(plan.file).targets["w/local"].capture_key == target.capture_key


def test_nsys_and_the_driver_count_where_they_can_be_asked(inside, monkeypatch):
    def with_driver(version):
        for module in ("capture.profile", "capture.machine.requirements"):
            monkeypatch.setattr(f"gpuledger.{module}.probe_machine", lambda: Machine(driver=version))

    with_driver("570.1")
    capture(inside.target("command: 'true'"))
    with_driver(None)
    assert changes(inside) == []
    with_driver("580.2")
    executable(inside.tools / "nsys", "#!/bin/sh\necho version 2030.1")
    assert changes(inside) == ["nsys", "the driver"]


def test_what_workloads_wrote_does_not_count_until_someone_else_writes_it(inside):
    inside.write("old.log", "from a run by hand")
    inside.write("stale", "")
    inside.write("work.sh", 'mkdir -p out; date +%N > "out/$$.py"; date +%N | tee -a old.log "$1.json"; rm -f stale')
    inside.configure("workloads: [{name: w, command: sh work.sh w, repeats: 2}, {name: v, command: sh work.sh v}]")
    inside.build()
    inside.build("v", "--forceall")
    assert (changes(inside), changes(inside, "v/local")) == ([], [])
    Path("v.json").unlink()
    assert changes(inside) == []
    inside.write("w.json", "by hand")
    assert changes(inside) == ["`w.json`"]


@pytest.mark.parametrize("named", ["data", "data/in.txt"])
def test_what_one_workload_writes_and_another_names_is_an_input_of_the_other(inside, named):
    def configure(value):
        prepares, reads = f"sh prep.sh {value} data out", f"sh work.sh {named} out"
        inside.configure(f"workloads: [{{name: v, command: {prepares}}}, {{name: w, command: {reads}}}]")

    inside.write("prep.sh", "echo $1 > data/in.txt; date +%N > out/v")
    inside.write("work.sh", "date +%N > out/w")
    Path("data").mkdir(), Path("out").mkdir()
    configure(1)
    inside.build("v"), inside.build("w"), inside.build("v", "--forceall")
    assert (changes(inside), changes(inside, "v/local")) == ([], [])
    configure(2)
    inside.build("v")
    assert (changes(inside), changes(inside, "v/local")) == (["`data/in.txt`"], [])


def test_what_a_failed_workload_wrote_does_not_count_either(inside):
    inside.configure("workloads: [{name: w, command: sh work.sh}, {name: v, command: [sh, -c, 'date > core; false']}]")
    inside.build(status=3)
    assert changes(inside) == []


def test_a_settings_file_that_changes_during_one_capture_is_an_edit_and_during_two_an_output(inside):
    inside.write("params.json", "{}")
    target = inside.target("command: [sh, -c, 'date +%N >> params.json']")
    capture(target)
    assert changes(inside) == ["`params.json`"]
    capture(inside.plan().targets["w/local"])
    assert changes(inside) == []


@pytest.mark.parametrize(("name", "named"), [("params.json", ""), ("params.txt", "params.txt")])
def test_tracked_settings_are_never_taken_for_output_unless_a_capture_made_them(inside, name, named):
    inside.write(name, "")
    inside.write("work.sh", f"date +%N >> {name}")
    inside.git("init", "-q")
    inside.target(f"command: sh work.sh {named}")
    story.commit(inside)
    for _ in range(3):
        assert "Out of date" not in inside.build() + inside.text("w/local/report.md")
        assert changes(inside) == [f"`{name}`"]
    Path(name).unlink()
    inside.build()
    assert changes(inside) == []


@pytest.mark.parametrize("edit", ["echo >> model.py", "cp model.py old; echo >> model.py; cp old model.py"])
def test_a_module_that_is_edited_while_it_runs(inside, edit):
    inside.write("model.py", "")
    inside.write("app.py", f"import model, os; os.system({edit!r})")
    assert "sources_changed" in codes(report(inside.target("command: PYTHON -B app.py"))["warnings"])
    assert changes(inside)


def test_the_last_good_capture_outlives_a_failed_one(inside, capsys):
    inside.write("model.sh", "")
    first = inside.target("command: [sh, -c, '. ./*l.sh']")
    capture(first)
    inside.write("model.sh", "exit 3")
    second = inside.plan().targets["w/local"]
    assert second.manifest(second.run("1")) != first.manifest(first.run("1"))  # or Snakemake would delete it
    failure(capsys, capture, second)
    inside.write("model.sh", "")
    assert changes(inside) == []


def test_a_lost_record_is_not_taken_for_an_earlier_releases(inside):
    capture(target := inside.target("command: 'true'"))
    target.manifest(target.run("1")).with_name("inputs.json").unlink()
    assert changes(inside) == ["the record of its inputs"]


def test_the_run_says_why_it_captures_again_and_how_old_a_result_is(project):
    project.target("command: sh work.sh, env: {N: 1}")
    assert "again" not in (said := project.build()) and "Reused" not in said
    assert "\n  Reused: captured " in project.build()
    project.target("command: sh work.sh, env: {N: 2}")
    assert "Capturing w/local again: `env` in the config, the variable `BATCH` changed." in project.build(BATCH=5)


@pytest.mark.parametrize("edited", ["model.py", "kernel.cu"])
def test_an_edit_labels_the_report_even_in_a_clone(project, tmp_path, edited):
    for name, text in {"app.py": "import model", "model.py": "", "kernel.cu": ""}.items():
        project.write(name, text)
    project.target("command: PYTHON -B app.py}, {name: other, builtin: synthetic_example")
    project.git("init", "-q")
    story.commit(project)
    project.build("w")
    story.commit(project)
    project.git("clone", "-q", ".", tmp_path / "clone")
    project.folder = tmp_path / "clone"
    project.build("other")
    assert "Out of date" not in project.text("w/local/report.md")
    project.write(edited, "edited")
    project.build("other")
    assert "Out of date" in project.text("w/local/report.md")


@pytest.mark.capture
@needs_nsys
def test_nothing_of_ours_runs_while_a_python_program_does(real):
    real.write(
        "app.py",
        """
        import copy, importlib, sys
        files = set()
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        open("app.py").close(), copy.deepcopy([{}]), importlib.import_module("model")
        sys.setprofile(None)
        assert files and not [file for file in files if "gpuledger-" in file], files
    """,
    )
    real.write("model.py", "")
    subprocess.run([sys.executable, "-m", "compileall", "-q", "model.py"], check=True)
    assert list(capture(real.target("command: PYTHON app.py"))["source_digests"]) == ["app.py", "model.py"]
