"""docs/github-actions.yml, on a checkout that is made with the git commands of actions/checkout."""

import json
import re
import shlex
import shutil
import textwrap

import pytest
import yaml

from support import ROOT, needs
from support.story import commit

pytestmark = needs(shutil.which("git-lfs"), "Git LFS is not installed")
RECIPE = (ROOT / "docs/github-actions.yml").read_text()
CHECKOUT, CAPTURE, SHOW = yaml.safe_load(RECIPE)["jobs"]["compare"]["steps"]
PROGRAM = "import os; print(open('input.bin').read(), open('lib/version').read(), file=open(os.environ['SAID'], 'a'))"


@pytest.fixture
def origin(project, monkeypatch):
    """Its pull request replaces a large file, and moves a submodule on by three commits."""
    home = project.tools / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("[protocol.file]\nallow = always\n")
    monkeypatch.setenv("HOME", str(home))
    project.variables["SAID"] = str(project.tools / "said")
    project.folder = library = project.folder.with_name("library")
    library.mkdir()
    project.git("init", "-qb", "main")
    project.write("version", "lib0")
    commit(project)
    project.folder = library.with_name("origin")
    project.configure(
        textwrap.dedent("".join(re.findall(r"(?m)^#(   .*\n)", RECIPE))).replace("repeats: 5", "repeats: 2")
    )
    project.git("init", "-qb", "main")
    project.git("lfs", "install")
    project.git("lfs", "track", "*.bin")
    project.git("submodule", "add", "-q", library.as_uri(), "lib")
    project.write("detect.py", PROGRAM)
    project.write("input.bin", "old")
    commit(project)
    project.git("checkout", "-qb", "pull")
    for version in (1, 2, 3):
        (library / "version").write_text(f"lib{version}")
        project.git("-C", library, "commit", "-qam", "next")
    project.git("-C", "lib", "pull", "-q")
    project.write("input.bin", "new")
    commit(project)
    project.git("checkout", "-q", "--detach", "main")
    project.git("merge", "-q", "--no-ff", "pull")
    project.git("update-ref", "refs/pull/1/merge", "HEAD")
    return project


def check_out(project, monkeypatch, options):
    url, project.folder = project.folder.as_uri(), project.folder.with_name("runner")
    project.folder.mkdir()
    depth, merge = [f"--depth={options['fetch-depth']}"] * bool(options["fetch-depth"]), "refs/remotes/pull/1/merge"
    with monkeypatch.context() as step:
        step.setenv("GIT_LFS_SKIP_SMUDGE", str(int(not options.get("lfs"))))
        project.git("init", "-q")
        project.git("remote", "add", "origin", url)
        project.git("lfs", "install", "--local") if options.get("lfs") else None
        project.git(
            "fetch", "-q", "--no-tags", "--no-recurse-submodules", *depth, "origin", f"+refs/pull/1/merge:{merge}"
        )
        project.git("lfs", "fetch", "origin", merge) if options.get("lfs") else None
        project.git("checkout", "-q", "--force", merge)
        project.git("submodule", "update", "-q", "--init", "--force", *depth, "--recursive") if options.get(
            "submodules"
        ) else None


def git_folder(project):
    files = (file for file in (project.folder / ".git").rglob("*") if file.is_file())
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def test_each_side_gets_its_large_files_and_its_submodule_and_git_is_only_read(origin, monkeypatch):
    check_out(origin, monkeypatch, CHECKOUT["with"])
    before = git_folder(origin)
    origin.build(*shlex.split(CAPTURE["run"].removeprefix("gpuledger run")))
    assert (origin.tools / "said").read_text().splitlines() == ["old lib0", "new lib3"] * 2
    assert git_folder(origin) == before
    assert "Gate `time+5%` passed" in (origin.folder / shlex.split(SHOW["run"])[1]).read_text()
    assert json.loads(origin.text("comparisons/pr/local/comparison.json"))["against"]["name"] == "HEAD^1"


def test_a_checkout_with_pointers_is_refused(origin, monkeypatch):
    check_out(origin, monkeypatch, CHECKOUT["with"] | {"lfs": False})
    said = origin.build("--against", "HEAD^1", status=1)
    assert "The working tree has Git LFS pointers" in said and "`input.bin`" in said and "`lfs: true`" in said
    assert not (origin.folder / "results/comparisons/pr/local/summary.md").exists()
