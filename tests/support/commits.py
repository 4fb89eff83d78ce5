"""A real git repository, whose commits say what their SYNTHETIC traces hold."""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path
from random import Random

from gpuledger.commands.commits.bench import Captured
from gpuledger.comparison.scope_stats import AnalysedRun
from gpuledger.pipeline.plan.pairing import at_commit
from gpuledger.synthetic.timeline import Timeline, ms

from support.lean import LeanAnalysis


def staged(load=20, decode=10, gemm=20, save=20, copies=1, extra=0, setup=0, steps=6, gpu="A100", noise=lambda: 1):
    """Times are in ms. `forward` only launches, so `log` waits for its kernel."""
    trace = Timeline(gpu)
    if setup:
        with trace.range("setup"):
            trace.work(ms(setup * noise()))
    for _ in range(steps):
        with trace.range("step"):
            for name, time in (("load", load), ("decode", decode), ("extra", extra), ("save", save)):
                if time:
                    with trace.range(name):
                        trace.work(ms(time * noise()))
            with trace.range("forward"):
                trace.kernel("sgemm", ms(gemm * noise()))
            with trace.range("log"):
                trace.sync()
                for _ in range(copies):
                    trace.copy("DtoH", 8, 1_000)
    return trace


@cache
def analysis_text(slowness=1, **stages):
    with tempfile.TemporaryDirectory() as scratch:
        trace = staged(**stages, noise=lambda: slowness).save(Path(scratch, "t.sqlite"))
        return json.dumps(LeanAnalysis(trace, Path(scratch, "out"), reports=False, iteration="step").analysis)


class Commits:
    """A commit's file NAME.json holds arguments of `staged`; or `broken`; or `slowness`, a factor for each run."""

    def __init__(self, project):
        self.project, self.captures, self.runs, self.machine = project, [], {}, {}
        self.starts, self.chance = 0, Random(1)
        project.git("init", "-qb", "main")

    def add(self, subject="change", file="main", **stages):
        self.project.write(f"{file}.json", json.dumps(stages))
        self.project.git("add", f"{file}.json")
        self.project.git("commit", "-qm", subject, "--allow-empty")
        return self.head

    @property
    def head(self):
        return self.project.git("rev-parse", "HEAD").strip()

    def merge(self, branch):
        self.project.git("merge", "-q", "--no-ff", "-m", f"merge {branch}", branch)
        return self.head

    def stages_at(self, commit):
        files = self.project.git("ls-tree", "--name-only", commit).split()
        texts = (self.project.git("show", f"{commit}:{file}") for file in files if file.endswith(".json"))
        stages = {key: value for text in texts for key, value in json.loads(text).items()}
        if {"left", "right"} <= stages.keys():  # two changes that do harm only together
            stages["decode"] = 12
        return {key: value for key, value in stages.items() if key not in ("left", "right")}

    def capture(self, bench, wanted, anew=False):
        """A STAND-IN for the pipeline, with its cache."""
        self.starts += 1
        self.runs |= {commit: [] for _, commit in wanted if anew}
        return {
            (target, commit): self._runs(bench, target, commit, count) for (target, commit), count in wanted.items()
        }

    def _runs(self, bench, target, commit, count):
        stages, runs = self.stages_at(commit) | self.machine, self.runs.setdefault(commit, [])
        if stages.get("broken"):
            self.captures.append(commit)
            return Captured(reason="The workload exited with status 1.", has_crashed=True)
        factors = stages.pop("slowness", (1, 1.002, 0.998))
        while len(runs) < count:
            self.captures.append(commit)
            runs.append(analysis := json.loads(analysis_text(factors[len(runs) % len(factors)], **stages)))
            analysis["provenance"] |= {"profiled_wall_ns": self.chance.getrandbits(40), "pipeline_id": str(self.starts)}
        folder = bench.project / at_commit(target, commit).result.built("render", "0")
        shutil.rmtree(folder, ignore_errors=True)
        names = ["analysis.json", *(f"runs/{number}/analysis.json" for number in range(2, count + 1))]
        times = dict.fromkeys(("median_iteration_ns", "span_ns", "profiled_wall_ns", "unprofiled_wall_ns"))
        for name, analysis in zip(names, runs, strict=False):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(json.dumps(analysis | {"runs": [{"analysis": own} | times for own in names]}))
        (folder.parent / ".gitignore").write_text("*\n")
        return Captured(folder, list(map(AnalysedRun, runs[:count])))
