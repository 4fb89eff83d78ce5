"""Makes the plan: reads the config and the files that it names, and asks the cache which captures are current."""

import os
import secrets
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuledger.capture.inputs.sources import shared_path, source_digests
from gpuledger.capture.inputs.variables import variable_digests
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError
from gpuledger.config.launchers import rank_count
from gpuledger.config.load import DEFAULT_CONFIG, parse_config, read_yaml, with_values
from gpuledger.config.model import IMPORTED, SYNTHETIC, Config, Device, Workload
from gpuledger.config.sweeps import combinations
from gpuledger.pipeline.cache.present import Present, our_files
from gpuledger.pipeline.cache.reuse import recall
from gpuledger.pipeline.plan.keys import code_digests
from gpuledger.pipeline.plan.pairing import at_commit, pair_targets, with_revisions
from gpuledger.pipeline.plan.plan import Plan
from gpuledger.pipeline.plan.project import Project
from gpuledger.pipeline.plan.revisions import Revisions
from gpuledger.pipeline.plan.targets import InputFile, Target
from gpuledger.pipeline.plan.variants import Variant
from gpuledger.trace.inputs import is_torch_job
from gpuledger.trace.rank_files import rank_files


def load_plan(
    config_files: Sequence[str | Path] = (),
    given: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    against: str | None = None,
    chosen: Collection[str] = (),
    parents_files: Sequence[str] = (),
) -> Plan:
    """`given` is Snakemake's `config`, which is used as it is only when a parent made it of `parents_files`.

    Files are read again, because Snakemake turns `no` into False and merges --configfile into the default.
    `against` is a revision for the `chosen` workloads, or for all.
    """
    if given and given.get("workloads") and not config_files:
        data, origin = dict(given), "the Snakemake config"
    else:
        files = [Path(file) for file in config_files] or [DEFAULT_CONFIG]
        if not files[0].exists():
            raise InputError(f"{files[0]}: does not exist. `gpuledger init` writes one; `--configfile` names another.")
        data = {key: value for file in files for key, value in read_yaml(file).items()} | dict(overrides or {})
        origin = ", ".join(os.path.relpath(file) for file in files)
    config = parse_config(data, origin)
    named = tuple(map(str, config_files))
    left_out = our_files(config, (*named, *filter(_holds_only_our_config, parents_files)))
    try:
        return _plan_of(with_revisions(config, against, chosen), named, left_out, origin)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _holds_only_our_config(file: str) -> bool:
    """Whole, or under one key. A workload may read any other key, and the file is then an input of its captures."""
    with suppress(InputError):
        data = read_yaml(Path(file))
        sections = [data, *data.values()] if len(data) == 1 else [data]
        return any(
            isinstance(s, dict) and "workloads" in s and s.keys() <= Config.model_fields.keys() for s in sections
        )
    return False


def plan_revisions(revisions: Revisions) -> Plan:
    config, files = revisions.config, revisions.config_files
    project = _project(config, files, our_files(config, files))
    working = _targets_of(project)
    targets = (at_commit(working[name], commit, runs) for name, commit, runs in revisions.runs)
    return Plan(project, [*_recalled(targets, "the config").values()])


def working_targets(config: Config) -> list[Target]:
    """With their names and settings only: nothing is read for them."""
    return list(_targets_of(_project(config, (), [])).values())


def _project(config: Config, config_files: tuple[str, ...], left_out: list[str]) -> Project:
    start = secrets.token_hex(6), time.time_ns()
    return Project(config, config_files, *start, code_digests(), variable_digests(), left_out)


def _plan_of(config: Config, config_files: tuple[str, ...], left_out: list[str], origin: str) -> Plan:
    if not config.workloads:
        raise InputError("has no `workloads`. Add one, such as {name: detect, command: [python, detect.py]}.")
    project = _project(config, config_files, left_out)
    targets = _targets_of(project)
    jobs = [job for comparison in config.comparisons for job in pair_targets(comparison, targets)]
    targets = _recalled(targets.values(), origin)
    linked = {job.name: replace(job, before=targets[job.before.name], after=targets[job.after.name]) for job in jobs}
    return Plan(project, [*targets.values(), *linked.values()])


def _targets_of(project: Project) -> dict[str, Target]:
    targets = (
        Target(project, with_values(workload, values), device, Variant(values))
        for workload in project.config.workloads
        for values in combinations(workload.parameters)
        for device in _devices_of(project.config, workload)
    )
    return {target.name: target for target in targets}


def _recalled(targets: Iterable[Target], origin: str) -> dict[str, Target]:
    """Each with its files, and with what the cache says of it."""
    found, present = {}, Present()
    for target in targets:
        try:
            with_files = _with_files(target)
            found[target.name] = replace(with_files, recalled=recall(with_files, present))
        except InputError as error:  # the other targets go on
            found[target.name] = replace(target, problem=f"{origin}: {error}")
    return found


def _devices_of(config: Config, workload: Workload) -> list[Device]:
    if workload.trace or workload.builtin == "synthetic_example":
        return [Device(name=IMPORTED if workload.trace else SYNTHETIC)]
    return [device for device in config.devices if device.name in workload.devices or not workload.devices]


def _with_files(target: Target) -> Target:
    """Checks and digests the traces, template and sources that the config names for the target."""
    workload, chosen = target.workload, target.workload.template or target.config.template
    template, traces = Path(chosen).expanduser() if chosen else None, target.trace_paths

    def input_file(path: Path) -> InputFile:
        seen, digest = signature(path), target.digests.of(path)
        if digest is None:
            raise InputError(f"workload '{workload.name}': {path} cannot be read. Check its permissions.")
        return InputFile(path, seen, digest)

    for path in filter(None, (*traces, template)):
        if not path.exists():
            raise InputError(f"workload '{workload.name}': {path} does not exist. Paths start at the project's folder.")
    for name in workload.shared:
        shared_path(name, workload)
    if template:
        from gpuledger.report.markdown import load_template

        load_template(template)
    if is_torch_job(traces):
        target = replace(target, workload=workload.model_copy(update={"ranks": True}))
    if traces and target.has_ranks:
        files = rank_files(traces)
    else:
        files = [f for path in traces for f in (sorted(path.iterdir()) if path.is_dir() else [path]) if f.is_file()]
    return replace(
        target,
        working_sources=source_digests(workload, target.digests),
        imported_files=list(map(input_file, files)),
        template=input_file(template) if template else None,
        size=_launched_ranks(workload, target.device) if workload.launcher else 1,
    )


def _launched_ranks(workload: Workload, device: Device) -> int:
    nodes, tasks = (device.slurm.nodes, device.slurm.tasks) if device.slurm else (None, None)
    said = rank_count(workload.launcher, nodes, tasks, os.environ | workload.env)
    if not (size := said if isinstance(workload.ranks, bool) else workload.ranks):
        raise InputError(
            f"workload '{workload.name}': its `launcher` does not say how many ranks it starts. Add `ranks: N`."
        )
    if max(workload.trace_ranks, default=0) >= size:
        raise InputError(f"workload '{workload.name}': `trace_ranks` must lie below {size}, its number of ranks.")
    return size
