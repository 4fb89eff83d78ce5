"""docs/github-actions.yml, on a checkout that is made with the git commands of actions/checkout."""

import json
import os
import shlex
import shutil
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import playwright
import pytest
import yaml

from support import ROOT, needs
from support.in_process import hear_in_process
from support.story import commit

pytestmark = needs(shutil.which("git-lfs"), "Git LFS is not installed")
RECIPE = (ROOT / "docs/github-actions.yml").read_text()
(CHECKOUT, CAPTURE, SHOW), (COMMENT,) = (job["steps"] for job in yaml.safe_load(RECIPE)["jobs"].values())
NODE = Path(playwright.__file__).with_name("driver") / "node"
# A STAND-IN for GitHub, in the scope that actions/github-script gives a script. It reads and prints the comments.
GITHUB = """
const comments = JSON.parse(process.env.COMMENTS);
const context = { workflow: "w", repo: { owner: "o", repo: "r" }, issue: { number: 1 } };
context.payload = { pull_request: { head: { sha: "abc" } } };
const issues = {
  listComments: () => comments,
  createComment: ({ body }) => comments.push({ id: comments.length, user: { type: "Bot" }, body }),
  updateComment: ({ comment_id, body }) => (comments[comment_id].body = body),
};
const github = { rest: { issues }, paginate: (list) => list() };
(async () => { SCRIPT; console.log(JSON.stringify(comments)); })();
"""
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
    project.folder.mkdir()
    project.git("init", "-qb", "main")
    project.git("lfs", "install")
    project.git("lfs", "track", "*.bin")
    project.git("submodule", "add", "-q", library.as_uri(), "lib")
    project.write("train.py", PROGRAM)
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


@pytest.fixture
def run_job(origin, monkeypatch, cli):
    """The steps of `compare`. Gives the gate's outcome, and the summary that the job hands on."""

    def run(options):
        check_out(origin, monkeypatch, options)
        run.git_before = git_folder(origin)
        monkeypatch.chdir(origin.folder)
        for name, value in origin.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("gpuledger.commands.run.hear_pipeline", hear_in_process)
        done = cli(*shlex.split(CAPTURE["run"].replace("--repeats 5", "--repeats 2"))[1:])
        files = {name: str(origin.tools / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        subprocess.run(["bash", "-ec", SHOW["run"]], env=os.environ | files, check=True)
        return done, b64decode(Path(files["GITHUB_OUTPUT"]).read_text().removeprefix("summary=")).decode()

    return run


def test_each_side_gets_its_large_files_and_its_submodule_and_git_is_only_read(origin, run_job):
    done, summary = run_job(CHECKOUT["with"])
    assert (origin.tools / "said").read_text().splitlines() == ["old lib0", "new lib3"] * 2
    assert git_folder(origin) == run_job.git_before
    assert done.exit_code == 0 and "Gate `time+10%@*` passed" in summary


def test_a_checkout_with_pointers_is_refused(run_job):
    done, summary = run_job(CHECKOUT["with"] | {"lfs": False})
    assert all(
        words in done.stderr for words in ("The working tree has Git LFS pointers", "`input.bin`", "`lfs: true`")
    )
    assert done.exit_code == 1 and "No comparison was made" in summary


def test_one_comment_is_kept_up_to_date():
    quoting = {"id": 0, "user": {"type": "User"}, "body": "<!-- gpuledger: w --> as it said"}
    comments = [quoting]
    for summary in ("Slower.", "`${x}` → Faster."):
        variables = {"COMMENTS": json.dumps(comments), "SUMMARY": b64encode(summary.encode()).decode()}
        program = GITHUB.replace("SCRIPT", COMMENT["with"]["script"])
        comments = json.loads(subprocess.check_output([NODE, "-e", program], env=variables))
    assert comments[0] == quoting and [own["body"].split("\n")[1] for own in comments[1:]] == ["`${x}` → Faster."]
