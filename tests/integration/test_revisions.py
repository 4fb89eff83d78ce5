"""What a revision's capture runs and sees: real git, with the jobs in this process and a stand-in for nsys."""

import os
import sys
import venv
from pathlib import Path

import pytest

from gpuledger.capture.git import git_state
from gpuledger.common.errors import InputError
from gpuledger.pipeline.outdated import has_capture
from gpuledger.pipeline.ownership import publish_text
from gpuledger.pipeline.recapturing import sides_to_capture_again

from support import codes, needs_nsys
from support.jobs import capture, failure, report
from support.story import commit

# The workloads say what they ran in a file outside the repository.
SAYS = "import os, pkg; print(pkg.VERSION, file=open(os.environ['SAID'], 'a'))\n"


@pytest.fixture
def repo(inside, monkeypatch):
    monkeypatch.setenv("STAND_IN_REAL_NSYS", "")
    monkeypatch.setenv("SAID", str(inside.tools / "said"))
    inside.git("init", "-qb", "main")
    inside.write(".gitignore", "data/\napp\nbuild/\n.venv/\n*.log\n")
    inside.write("src/pkg/__init__.py", "VERSION = 'old'")
    inside.write("run.py", SAYS)
    return inside


def comparison(repo, workload):
    text = f"workloads: [{{name: w, repeats: 1, {workload}}}]\ncomparisons: [{{name: c, workload: w, against: main}}]"
    repo.configure(text.replace("PYTHON,", f"{sys.executable},").replace("ROOT", str(repo.folder)))
    return repo.plan().comparisons["c/local"]


def changed(repo, workload):
    commit(repo)
    repo.write("src/pkg/__init__.py", "VERSION = 'new'")
    return comparison(repo, workload)


def said(job):
    for side in job.sides.values():
        capture(side)
    Path("capture.log").unlink()  # the tests' own, which would pass for ignored data that changed between captures
    return Path(os.environ["SAID"]).read_text().split()


def cached(repo):
    return [has_capture(side, side.run("1")) for side in repo.plan().comparisons["c/local"].sides.values()]


def install(repo, files):
    """An environment inside the repository, with the files that an editable install leaves."""
    venv.create(repo.folder / ".venv", symlinks=True)
    for name, text in files.items():
        (next(repo.folder.glob(".venv/lib/*/site-packages")) / name).write_text(text.replace("ROOT", str(repo.folder)))


FINDER = """
import sys, importlib.util
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, "ROOT/src/pkg/__init__.py") if name == "pkg" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize(
    "files", [{"pkg.pth": "ROOT/src"}, {"f.pth": "import __editable__f", "__editable__f.py": FINDER}]
)
def test_an_editable_install_follows_each_side(repo, files):
    install(repo, files)
    job = changed(repo, "command: [.venv/bin/python, run.py], unprofiled: true")
    assert said(job) == ["old", "old", "new", "new"]


@pytest.mark.parametrize(
    ("workload", "inherited"),
    [
        ("command: [PYTHON, run.py], env: {PYTHONPATH: src}", None),
        ("command: [PYTHON, run.py], env: {PYTHONPATH: 'ROOT/src'}", None),
        ("command: [PYTHON, 'ROOT/run.py'], workdir: 'ROOT/src'", "link/src"),
        ("command: [PYTHON, -c, \"import sys; sys.path.append('ROOT/src'); import run\"]", None),
        ("command: [PYTHON, hard.py]", None),
    ],
)
def test_paths_into_the_working_tree_are_turned(repo, monkeypatch, workload, inherited):
    (repo.tools / "link").symlink_to(repo.folder)
    monkeypatch.setenv("PYTHONPATH", str(repo.tools / inherited) if inherited else "")
    repo.write("hard.py", f"import sys; sys.path.insert(0, '{repo.folder}/src'); import run")
    assert said(changed(repo, workload)) == ["old", "new"]


@pytest.mark.parametrize(
    ("script", "stray"),
    [
        ("cd 'ROOT' && PYTHONPATH=$PYTHONPATH:src PYTHON run.py", "run.py"),
        ("PYTHON -c \"exec(open('ROOT/src/pkg/__init__.py').read())\"", "src/pkg/__init__.py"),
        ("'ROOT/app' 1", "app"),
    ],
)
def test_a_revision_that_loads_the_working_trees_files_is_refused(repo, capsys, script, stray):
    repo.write("work.sh", script.replace("ROOT", str(repo.folder)).replace("PYTHON ", f"{sys.executable} "))
    (repo.folder / "app").write_bytes(Path("/bin/sleep").read_bytes())
    (repo.folder / "app").chmod(0o755)
    job = changed(repo, "command: sh work.sh")
    assert f"loaded the working tree's `{stray}`" in failure(capsys, capture, job.before)
    assert cached(repo) == [False, False]


@pytest.mark.capture
@needs_nsys
def test_a_python_that_cannot_be_heard_is_said_or_refused(repo, real, capsys):
    install(repo, {})
    job = changed(repo, "command: [.venv/bin/python, -I, -c, 'import time; time.sleep(1)']")
    assert "revision_unverified" in codes(report(job.before)["warnings"])
    install(repo, {"pkg.pth": "ROOT/src"})
    assert "pkg.pth points into the working tree" in failure(capsys, capture, job.before)


def test_each_side_is_built_and_an_edit_builds_and_captures_again(repo):
    source = '#include <stdio.h>\n#include <stdlib.h>\nint main() { fputs("%s ", fopen(getenv("SAID"), "a")); }'
    repo.write("main.c", source % "old")
    repo.write("build.sh", 'echo built >> "$SAID"; [ -e app ] || cc main.c -o app')
    commit(repo)
    repo.write("main.c", source % "new")
    job = comparison(repo, "command: ./app, build: sh build.sh")
    capture(job.after)  # first, so that there is a program which the revision must not get
    assert said(job) == ["built", "new", "built", "old", "new"]
    assert cached(repo) == [True, True]
    repo.write("README.md", "prose")
    (repo.folder / "app").unlink()
    assert cached(repo) == [True, True]
    repo.write("main.c", source % "newer")
    assert cached(repo) == [True, False]


@pytest.mark.parametrize("copied", [1 << 20, 0])
def test_ignored_data_is_reachable_and_counts(repo, monkeypatch, copied):
    monkeypatch.setattr("gpuledger.capture.revisions.lending.MOST_COPIED_BYTES", copied)
    repo.write("data/target/in.txt", "inside")
    repo.write("../beside/in.txt", "beside")
    repo.write(
        "run.py",
        "import os\nfor f in 'data/target/in.txt', '../beside/in.txt':\n"
        "  print(open(f).read(), file=open(os.environ['SAID'], 'a'))",
    )
    job = changed(repo, "command: [PYTHON, run.py]")
    assert said(job) == ["inside", "beside"] * 2 and cached(repo) == [True, True]
    repo.write("data/target/in.txt", "other")
    assert cached(repo) == [False, False]


def test_a_large_folder_is_linked_unless_a_build_writes_there(repo, monkeypatch):
    monkeypatch.setattr("gpuledger.capture.revisions.lending.MOST_COPIED_FILES", 1)
    repo.write(".gitignore", "data/\nobjects/\n")
    for name in ("data/a", "data/b", "objects/a.o", "objects/b.o"):
        repo.write(name, "mine")
    repo.write("build.sh", "[ -L data ] && mkdir -p objects && echo theirs > objects/a.o")
    capture(changed(repo, "command: sh work.sh, build: sh build.sh").before)
    assert (repo.folder / "objects/a.o").read_text() == "mine"


def test_the_repository_is_only_read(repo, monkeypatch):
    def state():
        files = (f for f in repo.folder.rglob("*") if not {"results", ".snakemake"} & set(f.parts) and f.is_file())
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files if file.name != "capture.log"}

    repo.write("work.sh", 'git describe --tags >> "$SAID"; echo theirs > out.log; echo x > data/new; echo x > run.py')
    repo.write("out.log", "mine")
    repo.write("data/in", "")
    job = changed(repo, "command: sh work.sh")
    repo.git("tag", "v1")
    repo.git("add", "src")
    before = state()
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.folder / ".git/index"))  # as in a hook
    provenance = capture(job.before)
    assert state() == before and Path(os.environ["SAID"]).read_text() == "v1\n"
    assert (provenance["git_commit"], provenance["git_dirty"]) == (repo.git("rev-parse", "main").strip(), False)
    assert ".snakemake" not in str(provenance)


def test_a_submodule_is_at_the_revisions_commit(repo):
    repo.write("../library/version", "old\n")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "old"]):
        repo.git("-C", "../library", *arguments)
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", repo.folder.parent / "library", "lib")
    repo.write("work.sh", 'cat lib/version >> "$SAID"')
    commit(repo)
    repo.write("lib/version", "new\n")
    repo.git("-C", "lib", "commit", "-qam", "new")
    assert said(comparison(repo, "command: sh work.sh")) == ["old", "new"]


def test_a_new_script_runs_on_both_sides_once_it_is_shared(repo, capsys):
    commit(repo)
    repo.write("src/bench.py", SAYS)
    repo.write("src/pkg/__init__.py", "VERSION = 'new'")
    assert "under `shared`" in failure(capsys, capture, comparison(repo, "command: [PYTHON, src/bench.py]").before)
    assert said(comparison(repo, "command: [PYTHON, src/bench.py], shared: src/bench.py")) == ["old", "new"]
    repo.write("src/bench.py", SAYS + "pass")
    assert cached(repo) == [False, False]


def test_a_revision_is_cached_by_commit_and_any_edit_counts(repo):
    def again(together=False):
        plan = repo.plan()
        return sorted(bool(side.variant.commit) for side in sides_to_capture_again(plan, plan.results, together))

    repo.write("work.sh", 'cat table.* >> "$SAID"')
    repo.write("table.bin", "old")
    said(changed(repo, "command: sh work.sh"))
    assert again() == again(together=True) == []
    repo.write("table.bin", "new")  # which no capture can be seen to use
    assert (again(), again(together=True)) == ([False], [False, True])
    commit(repo)
    assert cached(repo)[0] is False
    repo.git("reset", "-q", "HEAD~")
    assert cached(repo)[0] is True


def test_both_sides_see_the_same_data_though_no_capture_saw_it_used(repo):
    def again():
        plan = repo.plan()
        return [bool(side.variant.commit) for side in sides_to_capture_again(plan, plan.results, False)]

    repo.write("work.sh", 'cat data/* >> "$SAID"; date > run.log')
    repo.write("data/a", "1")
    said(changed(repo, "command: sh work.sh"))
    repo.write("work.sh", "edited")
    assert again() == []  # its own log is no change of data
    repo.write("data/b", "2")
    assert again() == [True]


def test_a_cache_is_not_lent(repo):
    repo.write(".gitignore", ".cache")
    repo.write(".cache/plan", "new")
    repo.write("work.sh", '(cat .cache/plan || echo none) >> "$SAID"')
    assert said(changed(repo, "command: sh work.sh")) == ["none", "new"]


def test_an_installed_copy_gives_both_sides_the_same_sources(repo):
    install(repo, {"pkg.py": "VERSION = 'installed'"})
    old, new = map(capture, changed(repo, "command: [.venv/bin/python, run.py]").sides.values())
    assert old["source_digests"] == new["source_digests"] != {}


def test_what_cannot_be_compared_against(repo):
    with pytest.raises(InputError, match="knows no commit 'main'"):
        comparison(repo, "command: sh work.sh")
    commit(repo)
    for workload, cause in {
        "command: x, build: pip install -e .": "installs into the environment",
        "command: x, workdir: ../tools": "in no git repository",
        "builtin: cpu_only": "needs a workload with a `command`",
    }.items():
        with pytest.raises(InputError, match=cause):
            comparison(repo, workload)


def test_a_config_below_the_workdir_counts_as_an_edit_unless_profile_wrote_it(inside, monkeypatch):
    inside.git("init", "-q")
    commit(inside)
    config = inside.write("perf/config/config.yaml", "edited")
    monkeypatch.chdir("perf")
    assert git_state(Path(".."))[1] is True
    config.unlink()
    publish_text(config, "generated")
    assert git_state(Path(".."))[1] is False
