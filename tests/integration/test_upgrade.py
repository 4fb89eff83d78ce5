"""A project made by a released gpuledger, taken from this repository's history, goes on without a new capture."""

import json
import subprocess

import pytest

from support import ROOT, executable, story

RELEASES = ["be0cbb7", "a61c4d6"]
TEMPLATE = """{% extends "report.md.j2" %}
{% block idle %}
Mine: {{ analysis.scopes[0].path|dotted|span }}, {{ analysis.totals.gpu_busy_ns|duration }}{% endblock %}
"""


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("release", RELEASES)
def test_captures_a_template_and_committed_results_carry_over(project, tmp_path, release):
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {release}")
    old = tmp_path / "release"
    old.mkdir()
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)

    story.set_up(project).write(".gitignore", ".snakemake")
    project.write("own.j2", TEMPLATE)
    config = (project.folder / "config/config.yaml").read_text()
    project.configure(
        config.replace("sh b.sh", "sh b.sh -p hush, repeats: 2, template: own.j2, perfetto: true").replace(
            "fail_on: transfer_count", "fail_on: [transfer_count, time]"
        )
    )
    assert project.run_release(old, "gpuledger", "run").returncode == 1  # one run cannot decide the gate on time
    assert "hush" in project.text("b/local/report.md"), "it was not the release that ran"
    story.commit(project)
    assert len(project.new_captures()) == 3

    # The nsys that captured no longer runs, so the old exports are all there is.
    executable(project.tools / "nsys", "#!/bin/sh\nexit 1\n")
    # The first release left no record of its files, so they are kept under other names.
    assert ("Moved" in project.gpuledger("run", status=1)) == (release == "be0cbb7")
    for file in project.folder.glob("results/**/*.yours.*"):
        file.unlink()
    assert project.new_captures() == [] and "hush" not in project.text("b/local/report.md")
    assert "Mine: `iteration`, 6.06 ms" in project.text("b/local/runs/2/report.md")
    changes = project.git("status", "--porcelain").splitlines()
    added = ("/.gpuledger.json", "/summary.md", "/median-iteration.svg")
    assert changes and all(line.startswith(" M") or line.endswith(added) for line in changes), changes
    # What the release wrote is still there. Only the findings, and the settings and checks, have grown; and the
    # picture, which has the same keys, is now of the first finding.
    released = json.loads(project.git("show", "HEAD:results/a/local/analysis.json"))
    kept = [key for key in released if key not in ("findings", "settings", "checks", "timeline")]
    assert project.analysis("a/local")["timeline"].keys() == released["timeline"].keys()
    assert [key for key in kept if not holds(project.analysis("a/local")[key], released[key])] == []
    assert "Nothing to be done" in project.build("a")
    # From now on the one rule holds for them too.
    assert "Capturing a/local again: the variable `BATCH` changed" in project.build("a", BATCH=5, status=3)
