"""Seeded random sequences of edit, fail, undo, restore, delete, interrupt and run.

GPULEDGER_TEST_HISTORIES sets how many sequences are tried.
"""

import json
import os
import random
import re
import shutil
import signal
import time
from contextlib import suppress

import pytest

import gpuledger
from gpuledger.pipeline.publish.ownership import HISTORY

from support import story, unwrapped
from support.project import Project

ROUNDS = 4
COMPARED = "comparisons/c/local"
CAPTURE_FACTS = ("captured_at", "profiled_wall_ns", "git_commit", "git_dirty", "pipeline_id")


class History:
    """Does things to a project, and knows from them what its results must say."""

    def __init__(self, project, seed):
        self.project, self.random, self.results = story.set_up(project), random.Random(seed), project.folder / "results"
        self.states, self.log = [{"a": 2, "b": 2, "warmup": 0}], []
        self.was_interrupted = False
        self.forgotten = set()  # the folders that have lost their list of written files

    @property
    def state(self):
        return self.states[-1]

    def apply(self):
        story.configure(self.project, self.state["warmup"])
        for name in "ab":
            story.edit(self.project, name, self.state[name])

    def edit(self):
        self.states.append(self.state | self.random.choice([{"a": 1}, {"a": 3}, {"b": 1}, {"b": 3}, {"warmup": 1}]))

    def fail(self):
        self.states.append(self.state | {self.random.choice("ab"): None})

    def undo(self):
        self.states = self.states[:-1] or self.states

    def commit(self):
        story.commit(self.project)

    def restore(self):
        tracked = self.project.git("ls-files", "results").split()
        self.project.git("restore", self.random.choice(["results", self.random.choice(tracked)]))

    def delete(self):
        candidates = sorted(self.results.rglob("*"), key=lambda path: (len(path.parts), path))
        victim = self.random.choice([*candidates[:40], *candidates[::4], self.project.folder / ".snakemake"])
        self.log.append(str(victim.relative_to(self.project.folder)))
        # Without its list of what it once wrote, gpuledger must take a file that git brings back for the user's.
        self.forgotten |= {file.parents[1] for file in self.results.rglob(HISTORY.name) if file.is_relative_to(victim)}
        shutil.rmtree(victim, ignore_errors=True) if victim.is_dir() else victim.unlink(missing_ok=True)

    def interrupt(self):
        self.was_interrupted = True
        program, number = self.random.choice(list(story.COMMANDS)), self.random.choice([signal.SIGINT, signal.SIGKILL])
        with story.started(self.project, program, *self.random.choice([[], ["--forceall"]])) as process:
            time.sleep(self.random.uniform(1, 4))
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            process.wait(60)
            story.wait_until(lambda: not self.project.processes())  # a killed `gpuledger run` still cleans up

    def run(self, targets):
        """Of the targets, or with none, of everything."""
        is_broken = any(self.state[name] is None for name in targets or "ab")
        status = int(is_broken or (not targets and not self.passes_gate()))
        # What an interrupt leaves behind, the real Snakemake must cope with.
        if not self.was_interrupted:
            self.project.build(*targets, status=status)
        elif self.random.random() < 0.5:
            self.project.gpuledger("run", *targets, status=status)
        else:
            goals = [f"results/{name}/local/raw/checked" for name in targets]
            self.project.snakemake(*goals, status=status)
        self.was_interrupted = False
        for name in "ab":
            self.check_target(name, must_be_fresh=name in (targets or "ab") and self.state[name] is not None)
        self.check_comparison(must_be_fresh=not targets and not is_broken)
        for moved in self.results.rglob("*.yours*"):
            assert moved.parent in self.forgotten, "one of our own files was taken for the user's"
            moved.unlink()

    def passes_gate(self):
        return self.state["b"] <= self.state["a"]

    def unlabelled(self, name, must_be_fresh):
        is_there = (self.results / name).exists() and not story.is_labelled(self.project, name)
        assert is_there or not must_be_fresh, name
        return self.project.text(name) if is_there else None

    def check_target(self, name, must_be_fresh):
        copies, folder = self.state[name], f"{name}/local"
        if text := self.unlabelled(f"{folder}/analysis.json", must_be_fresh):
            analysis = json.loads(text)
            assert copies and analysis["totals"]["transfer_count"] == 3 * copies
            assert analysis["iteration_summary"]["warmup"] == self.state["warmup"]
        if text := self.unlabelled(f"{folder}/report.md", must_be_fresh):
            assert copies and f" {3 * copies} transfers " in text and f"\n{3 - self.state['warmup']} measured" in text
        if must_be_fresh:
            assert len(gpuledger.read_ledger(self.results / folder)) == 6 + 3 * copies
            assert len(list((self.results / folder).glob("*.svg"))) == 3

    def check_comparison(self, must_be_fresh):
        if text := self.unlabelled(f"{COMPARED}/comparison.json", must_be_fresh):
            counts = json.loads(text)["overall"]["figures"]["transfer_count"]
            assert counts == {"before": self.state["a"], "after": self.state["b"]}
        if text := self.unlabelled(f"{COMPARED}/comparison.md", must_be_fresh):
            verdict = "passed. Within" if self.passes_gate() else "**failed**. Over"
            assert f"{verdict} the allowance: {self.state['a']} became {self.state['b']} per iteration" in text
        if (self.results / COMPARED / "raw/checked").exists():
            assert self.passes_gate()


def published(project):
    """Without what tells one capture of the same sources from another."""
    files = {}
    for name in project.git("ls-files", "--others", "--cached", "--exclude-standard", "results").split():
        if name.endswith("analysis.json"):
            content = json.loads((project.folder / name).read_text())
            files[name] = content | {"runs": None, "provenance": content["provenance"] | dict.fromkeys(CAPTURE_FACTS)}
        elif name.endswith("comparison.json"):
            content = json.loads((project.folder / name).read_text())
            content["warnings"] = [own for own in content["warnings"] if own["code"] != "not_captured_together"]
            files[name] = content | {side: content[side] | {"git_commits": None} for side in ("before", "after")}
        elif not name.endswith(".gpuledger.json"):
            text = re.sub(
                r"(, | · )(at commit|commit|captured) `.*?`( with uncommitted changes)?",
                "",
                unwrapped((project.folder / name).read_text()),
            )
            lines = (line for line in text.splitlines() if not line.startswith(("- Captured", "- Git commit")))
            files[name] = [line for line in lines if line and "not_captured_together" not in line]
    return files


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPULEDGER_TEST_HISTORIES", 1))))
def test_what_is_published_is_fresh_or_labelled(project, tmp_path, seed):
    history = History(project, seed)
    history.run([])
    history.commit()
    steps = ["edit", "edit", "fail", "undo", "undo", "commit", "restore", "restore", "delete", "delete", "interrupt"]
    # Drawn from a shuffled deck, so that every sequence has every kind of step.
    deck = history.random.sample(steps * 2, 2 * len(steps))
    for round_number in range(ROUNDS):
        for step in deck[round_number::ROUNDS]:
            history.log.append(step)
            getattr(history, step)()
            history.apply()
        targets = history.random.choice([[], [], ["a"], ["b"]])
        history.log.append(f"run {targets} with {history.state}")
        print(history.log)  # shown if the test fails
        history.log.clear()
        history.run(targets)

    history.states.append({name: value or 2 for name, value in history.state.items()} | {"warmup": 1})
    history.apply()
    history.run([])
    (tmp_path / "fresh").mkdir()
    fresh = story.set_up(Project(tmp_path / "fresh"))
    for name in ("a.sh", "b.sh", "config/config.yaml"):
        shutil.copyfile(project.folder / name, fresh.folder / name)
    fresh.build(status=int(not history.passes_gate()))
    assert published(project) == published(fresh)
