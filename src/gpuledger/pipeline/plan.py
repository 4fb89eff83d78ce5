"""What a config asks for, and which part of that this machine can do."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuledger.capture.gpus import Machine, probe_machine
from gpuledger.capture.tools import find_nvcc, find_tool, remedy
from gpuledger.config.load import DEFAULT_CONFIG, parse_config, read_yaml
from gpuledger.config.model import Comparison, Config
from gpuledger.errors import InputError, did_you_mean
from gpuledger.files import data_digest
from gpuledger.outputs import COMPARISON
from gpuledger.pipeline.targets import RESULTS, STACKS_RUN, Target, targets_of


@dataclass(frozen=True)
class Pairing:
    """A comparison on one device."""

    comparison: Comparison
    before: Target
    after: Target

    @property
    def name(self) -> str:
        return f"{self.comparison.name}/{self.before.device.name}"

    @property
    def folder(self) -> Path:
        return RESULTS / "comparisons" / self.name

    @property
    def fingerprint(self) -> str:
        return data_digest([self.comparison.model_dump(), self.before.fingerprint, self.after.fingerprint])

    @property
    def is_current(self) -> bool:
        stamp = self.folder / "raw" / "compared"
        is_compared = stamp.is_file() and stamp.read_text() == self.fingerprint and (self.folder / COMPARISON).is_file()
        return is_compared and self.before.is_current and self.after.is_current


class Plan:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.targets = {target.name: target for target in targets_of(config)}
        self.pairings = {
            pairing.name: pairing for comparison in config.comparisons for pairing in self._pair(comparison)
        }

    def _pair(self, comparison: Comparison) -> list[Pairing]:
        befores = [target for target in self.targets.values() if target.workload.name == comparison.before]
        afters = [self.targets.get(f"{comparison.after}/{target.device.name}") for target in befores]
        pairings = [Pairing(comparison, before, after) for before, after in zip(befores, afters, strict=True) if after]
        if not pairings:
            raise InputError(
                f"comparison '{comparison.name}': its two workloads share no device. "
                "Run both on one device, or give both as traces; `gpuledger compare` takes any two results."
            )
        return pairings

    def target(self, workload: str, device: str) -> Target:
        name = f"{workload}/{device}"
        if name not in self.targets:
            raise InputError(f"The config has no target '{name}'.{did_you_mean(name, self.targets)}")
        return self.targets[name]

    def check_files(self) -> None:
        """Finds missing traces, sources and templates before anything runs."""
        if not self.targets:
            raise InputError("has no `workloads`. Add one, such as {name: detect, command: [python, detect.py]}.")
        for target in self.targets.values():
            for path in (*target.traces, *filter(None, [target.template])):
                if not path.exists():
                    raise InputError(
                        f"workload '{target.workload.name}': {path} does not exist. "
                        "Paths start at the project's folder."
                    )
            if target.template:
                from gpuledger.report.markdown import load_template

                load_template(target.template)
            _ = target.capture_key  # reads the sources

    def capture_order(self, target: Target, run: str) -> int:
        """Run 1 of everything, then run 2, and so on: drift in the machine then touches both sides of a comparison."""
        sides = [side.name for pairing in self.pairings.values() for side in (pairing.before, pairing.after)]
        names = list(dict.fromkeys([*sides, *self.targets]))
        most_runs = max(workload.repeats for workload in self.config.workloads)
        round_number = most_runs if run == STACKS_RUN else int(run) - 1
        return (most_runs + 1 - round_number) * len(names) - names.index(target.name)

    @cached_property
    def _machine(self) -> Machine:
        return probe_machine()

    def why_not_run(self, target: Target, scheduled: bool) -> str | None:
        needs_no_gpu = target.has_captures and all(file.is_file() for file in target.metric_files)
        if not target.is_captured or scheduled or needs_no_gpu:
            return None
        if target.device.slurm:
            return "it is a SLURM device: run with `--executor slurm --jobs N`"
        requires = target.workload.requires
        if "gpu" in requires and self._machine.problem:
            return f"it needs a GPU, and {self._machine.problem}"
        if target.device.setup:
            return None  # those lines may bring the rest
        if "pycuda" in requires and not importlib.util.find_spec("pycuda"):
            return "it needs PyCUDA: use environment.yml, or `pip install pycuda`"
        if "nvcc" in requires and not find_nvcc():
            return "it needs nvcc on PATH: use environment.yml, or install the CUDA toolkit"
        if target.workload.builtin and not find_tool("nsys", self.config.nsys):
            return f"nsys was not found. {remedy('nsys').removesuffix('.')}"
        return None

    def not_run(self, scheduled: bool) -> dict[str, str]:
        reasons = {name: self.why_not_run(target, scheduled) for name, target in self.targets.items()}
        return {name: reason for name, reason in reasons.items() if reason}

    def goals(self, scheduled: bool) -> list[str]:
        """Git-ignored stamps and not the reports, which may have come with a clone."""
        skipped = self.not_run(scheduled)
        targets = [target for name, target in self.targets.items() if name not in skipped]
        # Snakemake makes a missing intermediate file again only if it is asked for.
        steps = [f for t in targets if t.is_captured for f in (*map(t.manifest, t.runs), *t.metric_files)]
        steps += [target.figures(run) for target in targets for run in target.runs]
        folders = [target.folder for target in targets]
        folders += [p.folder for p in self.pairings.values() if not skipped.keys() & {p.before.name, p.after.name}]
        return [str(file) for file in (*steps, *(folder / "raw" / "checked" for folder in folders))]


def load_plan(
    config_files: Sequence[str | Path], given: Mapping[str, Any], overrides: Mapping[str, Any], check: bool
) -> Plan:
    """`given` is Snakemake's `config`, which is used as it is only when a parent workflow made it.

    Files are read again, because Snakemake turns `no` into False and merges --configfile into the default.
    """
    if given.get("workloads") and not config_files:
        data, origin = dict(given), "the Snakemake config"
    else:
        files = [Path(file) for file in config_files] or [DEFAULT_CONFIG]
        if not files[0].exists():
            raise InputError(f"{files[0]}: does not exist. `gpuledger init` writes one; `--configfile` names another.")
        data = {key: value for file in files for key, value in read_yaml(file).items()} | dict(overrides)
        origin = ", ".join(os.path.relpath(file) for file in files)
    config = parse_config(data, origin)
    try:
        plan = Plan(config)
        if check:
            plan.check_files()
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return plan
