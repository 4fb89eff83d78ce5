"""What a revision's capture runs and sees: real git, with the jobs in this process and a stand-in for nsys."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from urllib.parse import quote

import pytest

from gpuledger.capture.git import git_state, resolve_revision
from gpuledger.capture.process.listening import Seen
from gpuledger.capture.revisions.guard import doubts
from gpuledger.capture.revisions.tree import open_tree
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.pipeline.cache.outdated import has_capture
from gpuledger.pipeline.cache.telling import why_captured_again
from gpuledger.pipeline.publish.ownership import publish_text

from support import codes, executable, needs_nsys
from support.jobs import capture, failure, report
from support.revisions import SAYS, changed, comparison, said
from support.story import commit


def cached(repo):
    return [has_capture(side, side.run("1")) for side in repo.plan().comparisons["c/local"].sides.values()]


def install(repo, files):
    """An environment inside the repository, with the files that an editable install leaves."""
    venv.create(repo.folder / ".venv", symlinks=True)
    for name, text in files.items():
        root = quote(str(repo.folder)) if name.endswith(".json") else str(repo.folder)
        executable(next(repo.folder.glob(".venv/lib/*/site-packages")) / name, text.replace("ROOT", root))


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


@pytest.mark.capture
@needs_nsys
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("cd 'ROOT' && PYTHONPATH=$PYTHONPATH:src PYTHON run.py", "loaded the working tree's `run.py`"),
        ("PYTHON -c \"exec(open('ROOT/src/pkg/__init__.py').read())\"", "Permission denied"),
        ("cat 'ROOT/src/pkg/__init__.py'", "Permission denied"),
        ("'ROOT/app' 1", "loaded the working tree's `app`"),
    ],
)
def test_a_revision_that_loads_the_working_trees_files_is_refused(repo, real, capsys, script, cause):
    repo.write("work.sh", script.replace("ROOT", str(repo.folder)).replace("PYTHON ", f"{sys.executable} "))
    (repo.folder / "app").write_bytes(Path("/bin/sleep").read_bytes())
    (repo.folder / "app").chmod(0o755)
    job = changed(repo, "command: sh work.sh")
    assert cause in failure(capsys, capture, job.before)
    assert cached(repo) == [False, False]


@pytest.mark.capture
@needs_nsys
def test_a_python_that_cannot_be_heard_is_kept_from_the_change_or_gives_no_verdict(repo, real, capsys, monkeypatch):
    install(repo, {"pkg.pth": "ROOT/src"})
    job = changed(repo, "command: [.venv/bin/python, -I, -c, 'import time, pkg; time.sleep(1)']")
    capture(job.after)  # which leaves a .pyc of the new version
    assert "Permission denied" in failure(capsys, capture, job.before)
    for module in ("guard", "permissions"):
        monkeypatch.setattr(f"gpuledger.capture.revisions.{module}.can_hide", lambda _: False)
    assert "revision_unverified" in codes(report(job.before)["warnings"])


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
    assert cached(repo) == [False, False]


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
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}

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


def revisions_captured(repo, *arguments, **options):
    repo.build(*arguments, **options)
    return [own["folder"] != str(repo.folder) for own in repo.new_captures()]


def test_both_sides_are_captured_together_or_not_at_all(repo):
    repo.write("work.sh", "cat data/* > run.log")
    repo.write("data/a", "1")
    changed(repo, "command: sh work.sh")
    assert revisions_captured(repo) == [True, False]
    assert revisions_captured(repo, "--together") == []
    repo.write("data/b", "2")
    assert revisions_captured(repo) == [True, False]
    commit(repo)  # which changes no file, but moves main
    assert revisions_captured(repo) == [True, False]
    assert "not_captured_together" not in repo.text("comparisons/c/local/comparison.json")


def test_a_branch_means_where_head_left_it(repo):
    repo.write("work.sh", 'cat version >> "$SAID"')
    repo.write("version", "base\n")
    repo.configure("workloads: [{name: w, command: sh work.sh, repeats: 1}]")
    commit(repo)
    base = repo.git("rev-parse", "HEAD")[:12]
    repo.write("version", "colleague\n")
    commit(repo)
    repo.git("tag", "v2")
    repo.git("checkout", "-qb", "mine", base)
    told = f"The side before is commit {base}, where HEAD branched off main. "
    told += "For the tip of that branch, compare against main~0."
    assert told in repo.build("--against", "main")
    assert "where HEAD branched off `main`" in repo.text("comparisons/w-vs-main/local/summary.md")
    assert "where HEAD branched off" not in repo.build("--against", "main~0")
    assert Path(os.environ["SAID"]).read_text().split() == ["base", "base", "colleague", "base"]
    tip = repo.git("rev-parse", "main").strip()
    assert resolve_revision(Path(), "v2") == (tip, tip)

    repo.git("commit", "-qm", "mine", "--allow-empty")
    repo.git("merge", "-q", "--no-commit", "--no-ff", "main")  # the working tree now has the colleague's work
    assert resolve_revision(Path(), "main") == (tip, tip)
    repo.git("merge", "--abort")
    repo.git("checkout", "-q", "--orphan", "unrelated")
    commit(repo)
    with pytest.raises(InputError, match=r"--unshallow.*'main~0'"):
        resolve_revision(Path(), "main")


def test_what_a_sparse_working_tree_lacks_the_revision_lacks_too(repo):
    repo.write("samples/a", "")
    repo.write("work.sh", 'echo "$(ls samples | wc -l)" >> "$SAID"')
    commit(repo)
    repo.git("sparse-checkout", "set", "src")
    assert said(comparison(repo, "command: sh work.sh")) == ["0", "0"]


def test_a_cache_is_not_lent(repo):
    repo.write(".gitignore", ".cache")
    repo.write(".cache/plan", "new")
    repo.write("work.sh", '(cat .cache/plan || echo none) >> "$SAID"')
    assert said(changed(repo, "command: sh work.sh")) == ["none", "new"]


@pytest.mark.parametrize("copied", [1 << 20, 0])
def test_what_the_workload_made_for_itself_is_not_lent(repo, monkeypatch, copied):
    monkeypatch.setattr("gpuledger.capture.revisions.lending.MOST_COPIED_BYTES", copied)
    repo.write(".gitignore", "kept")
    repo.write("kept/data", "data\n")
    script = '[ -e kept/plan ] || echo %s > kept/plan; cat kept/plan kept/data >> "$SAID"'
    repo.write("work.sh", script % "old")
    commit(repo)
    repo.write("work.sh", script % "new")
    job = comparison(repo, "command: sh work.sh")
    capture(job.after)
    assert said(job) == ["new", "data", "old", "data", "new", "data"]


def test_a_data_set_that_the_workload_fetched_is_lent_whole(repo, monkeypatch):
    monkeypatch.setattr("gpuledger.capture.revisions.lending.MOST_COPIED_FILES", 1)
    repo.write(".gitignore", "set*")
    repo.write("work.sh", '[ -e set.done ] || { mkdir set; touch set/a set/b set.done; echo fetched >> "$SAID"; }')
    job = changed(repo, "command: sh work.sh")
    capture(job.after)
    assert said(job) == ["fetched"]


def built_beside(repo, folder, keys):
    """A change to a library, which has been built by hand."""
    source = '#include <stdio.h>\n#include <stdlib.h>\nint main() { fputs("%s ", fopen(getenv("SAID"), "a")); }'
    repo.write("main.c", source % "old")
    repo.write("build.sh", f"cc main.c -o {folder}/app")
    (repo.folder / folder).mkdir()
    repo.write("work.sh", f"{folder}/app")
    commit(repo)
    repo.write("main.c", source % "new")
    subprocess.run(["sh", "build.sh"], cwd=repo.folder, check=True)
    return comparison(repo, f"command: sh work.sh, {keys}")


def test_a_build_folder_beside_the_repository_is_not_lent(repo):
    assert said(built_beside(repo, "../build", "build: sh build.sh")) == ["old", "new"]


@pytest.mark.parametrize(
    ("ran", "shared", "is_doubted"),
    [
        (["../out/app"], [], True),
        (["../out/app"], ["../out"], True),
        (["../out/app", "OWN"], [], False),
        (["../out/app", "OWN"], ["../out"], False),
        (["../out/rebuilt", "OWN"], ["../out"], True),
        (["../out/older", "../.cache/jit.so", "/bin/sh"], [], False),
    ],
)
def test_a_change_to_compiled_code_that_was_built_elsewhere_gives_no_verdict(repo, ran, shared, is_doubted):
    job = built_beside(repo, "../out", f"shared: {shared}")
    tree = open_tree(job.before.workload, job.before.commit, "local", ())
    (repo.folder / "../.cache").mkdir()
    for name in ("../out/rebuilt", "../out/older", "../.cache/jit.so", tree.root / "app"):
        shutil.copy(repo.folder / "../out/app", repo.folder / name)
    os.utime(repo.folder / "../out/older", (1, 1))
    files = {(tree.root / "app" if name == "OWN" else repo.folder / name).resolve() for name in ran}
    seen = Seen(files, set(), set(), set(), {1}, set(), set())
    assert codes(list(doubts(tree, seen, [], []))) == ["installed_copy"] * is_doubted


ORIGIN = '{"url": "file://ROOT", "dir_info": {}}'


@pytest.mark.parametrize(
    ("files", "edited"),
    [
        ({"pkg/__init__.py": "VERSION = 0"}, "src/pkg/__init__.py"),
        ({"pkg.py": "VERSION = 0"}, "src/pkg/kernel.cu"),
        ({"pkg/__init__.py": "VERSION = 0", "pkg/tuned/a.json": ""}, "src/pkg/tuned/a.json"),
        ({"pkg.py": "import built; VERSION = 0", "built.py": ""}, "deep/down/built.py"),
        (
            {
                "pkg.pth": "ROOT/src\nimport ext",
                "ext.py": "",
                "e-1.dist-info/RECORD": "ext.py,,",
                "e-1.dist-info/direct_url.json": ORIGIN,
            },
            "csrc/ext.cu",
        ),
    ],
)
def test_a_change_to_code_that_both_sides_ran_an_installed_copy_of_gives_no_verdict(repo, files, edited):
    install(repo, files)
    repo.write("deep/down/built.py", "")
    commit(repo)
    repo.write(edited, "# edited")
    comparison(repo, "command: [.venv/bin/python, -B, run.py]")
    assert "Inconclusive: both sides ran the same installed copy" in repo.build()


def test_an_installed_program_gives_no_verdict_unless_only_prose_changed(repo):
    commit(repo)
    repo.write("README.md", "")
    comparison(repo, "command: 'true'")
    assert "No verdict" not in (output := repo.build()) and "the same command on the same code" in output
    repo.write("main.cu", "")
    assert "no program of the repository was seen to run" in repo.build()


def test_a_change_beside_an_installed_copy_that_did_run_has_its_verdict(repo):
    install(repo, {"pkg.py": "VERSION = 0"})
    commit(repo)
    repo.write("run.py", f"{SAYS}pass")
    comparison(repo, "command: [.venv/bin/python, -B, run.py]")
    assert "No verdict" not in (output := repo.build()) and "same code" not in output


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


def test_a_config_that_hides_untracked_files_does_not_hide_a_dirty_tree(repo):
    commit(repo)
    repo.git("config", "status.showUntrackedFiles", "no")
    repo.write("new.py", "")
    assert git_state(Path())[1] is True


@pytest.mark.parametrize(("edited", "is_same"), [("boxes.csv", False), ("NOTES.md", True)])
def test_a_change_to_tracked_data_alone_is_no_reason_to_doubt_the_code(repo, edited, is_same):
    repo.write(edited, "old")
    commit(repo)
    repo.write(edited, "new")
    job = comparison(repo, "command: PYTHON run.py, env: {PYTHONPATH: src}")
    assert said(job) == ["old", "old"]
    old, new = (read_json(side.manifest(side.run("1")))["provenance"]["source_digests"] for side in job.sides.values())
    assert (old == new) == is_same  # which is what `same_code` goes by


def test_the_working_trees_files_are_not_named_for_a_commit(repo):
    said(changed(repo, "command: PYTHON run.py, env: {PYTHONPATH: src}"))
    repo.write("src/pkg/__init__.py", "VERSION = 'newer'")
    of_commit, of_working_tree = map(why_captured_again, repo.plan().comparisons["c/local"].sides.values())
    assert of_commit.startswith("the working tree (") and "__init__" not in of_commit
    assert of_working_tree == "`src/pkg/__init__.py` changed"
