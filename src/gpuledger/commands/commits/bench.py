"""A project, a range of its commits, and the way to have the pipeline capture some of them."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.capture.git import repository_of
from gpuledger.capture.revisions.ranges import resolve_range
from gpuledger.commands.profile import Flags, write_project
from gpuledger.commands.run import hear_pipeline
from gpuledger.common.errors import BAD_INPUT, INTERRUPTED, InputError, ToldError, did_you_mean
from gpuledger.common.files import absolute
from gpuledger.comparison.gates import why_undecidable
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.config.load import DEFAULT_CONFIG, load_config, parse_config
from gpuledger.config.model import Config, Workload
from gpuledger.formats.answers.doing import Outcome
from gpuledger.formats.reading import load_runs
from gpuledger.pipeline.plan.keys import key_of
from gpuledger.pipeline.plan.pairing import REPEATS_AGAINST, at_commit, check_builds_in_place
from gpuledger.pipeline.plan.revisions import REVISIONS_OPTION, Revisions, write_revisions
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.planning import working_targets


class Asked(NamedTuple):
    """As the command line gives it."""

    words: Sequence[str]  # the range, and Snakemake's arguments
    command: Sequence[str]
    workload: str | None
    configfile: Path | None
    out: Path | None
    forceall: bool


@dataclass
class Captured:
    """A target at a commit."""

    folder: Path | None = None  # of its analyses, under raw/
    runs: list[AnalysedRun] = field(default_factory=list)
    reason: str | None = None  # why it has none that can be used
    has_crashed: bool = False


@dataclass
class Bench:
    project: Path
    config: Config
    config_files: tuple[str, ...]
    targets: list[Target]
    repository: Path
    old: str
    new: str
    snakemake: Sequence[str]
    forceall: bool

    def folder_of(self, target: Target) -> Path:
        return self.project / target.result.history

    @property
    def is_scheduled(self) -> bool:
        return any(word.startswith(("--executor", "--profile")) or word == "-e" for word in self.snakemake)

    def settings_of(self, target: Target) -> str:
        """A digest of all in the config that bears on its figures. It is the same in every clone."""
        workdir = os.path.relpath((self.project / target.workload.workdir).resolve(), self.repository)
        moved = replace(target, workload=target.workload.model_copy(update={"workdir": workdir}))
        analysed = target.settings.model_dump(include={"scopes", "categories", "items"}, exclude_defaults=True)
        return key_of(moved.setting_digests, sorted(Path(name).name for name in target.workload.shared), analysed)

    def capture(
        self, wanted: Mapping[tuple[Target, str], int], anew: bool = False
    ) -> dict[tuple[Target, str], Captured]:
        """So many runs of each target at a commit, in one start of the pipeline. Runs that are cached count."""
        runs = [(target.name, commit, count) for (target, commit), count in wanted.items()]
        with tempfile.TemporaryDirectory(prefix="gpuledger-") as scratch:
            write_revisions(file := Path(scratch, "revisions.json"), Revisions(self.config, self.config_files, runs))
            ours = [REVISIONS_OPTION, str(file), "--directory", str(absolute(self.project)), *["--forceall"] * anew]
            heard = hear_pipeline([*self.snakemake, *ours], Path(), keeps_stdout_free=True)
        if heard.status in (BAD_INPUT, INTERRUPTED) or not heard.outcomes:
            raise ToldError(heard.error if heard.status else "Snakemake ran no job, as in a dry run.", heard.status)
        outcomes = {outcome["name"]: outcome for outcome in heard.outcomes}
        if reasons := [own["reason"] for own in heard.outcomes if own["state"] == "not run"]:
            raise InputError(f"Nothing can be captured here: {reasons[0]}.")
        return {(target, commit): _captured(outcomes[at_commit(target, commit).name]) for target, commit in wanted}


def _captured(outcome: Outcome) -> Captured:
    if "folder" not in outcome:
        return Captured(reason=outcome["reason"], has_crashed=outcome.get("workload_failed", False))
    runs = list(map(AnalysedRun, load_runs(Path(outcome["folder"]))))
    reason = next(iter(outcome["failed_checks"]), None) or why_undecidable(Sides(runs, runs))
    if not (reason or all(run.analysis["span_ns"] for run in runs)):
        reason = "a run has no NVTX range and no GPU work, so there is nothing to time"
    return Captured(Path(outcome["folder"]), [] if reason else runs, reason)


def open_bench(asked: Asked, flags: Flags) -> Bench:
    span, *snakemake = asked.words or [""]
    if span.startswith("-") or not span:
        raise InputError("Name the commits first, as in `v1.2..HEAD`. Options and `-- COMMAND` follow.")
    if asked.command:
        if asked.workload or asked.configfile:
            raise InputError("Give a command after `--`, or a config's workload, but not both.")
        resolve_range(Path(), span)  # before anything is written
        project, files = asked.out or Path("gpuledger-profile"), tuple[str, ...]()
        write_project(asked.command, project, flags)
        config = load_config(project / DEFAULT_CONFIG)
    else:
        project, named = asked.out or Path(), asked.configfile or flags.settings
        if not (file := named or project / DEFAULT_CONFIG).exists():
            raise InputError(f"{file}: does not exist. Give the command to capture, as in `{span} -- python train.py`.")
        config, files = load_config(file), (str(absolute(named)),) if named else ()
    names = [workload.name for workload in config.workloads if workload.command]
    if asked.workload and asked.workload not in names:
        raise InputError(
            f"The config has no workload '{asked.workload}' with a `command`.{did_you_mean(asked.workload, names)}"
        )
    if not (names := [asked.workload] if asked.workload else names):
        raise InputError("The config has no workload with a `command`. A trace or a builtin has no commits.")
    given = Flags({}, {}, None) if asked.command else flags
    workloads = [_with_flags(own, given) if own.name in names else own for own in config.workloads]
    config = config.model_copy(update={"workloads": workloads})
    targets = [target for target in working_targets(config) if target.workload.name in names]
    for target in targets:
        check_builds_in_place(target.workload)
    workdirs = [project / target.workload.workdir for target in targets]
    old, new = resolve_range(workdirs[0], span)
    if len(repositories := set(map(repository_of, workdirs))) > 1:
        raise InputError("The workloads lie in different repositories. Choose one with --workload.")
    return Bench(
        project, config, files, targets, repositories.pop() or workdirs[0], old, new, snakemake, asked.forceall
    )


def _with_flags(workload: Workload, flags: Flags) -> Workload:
    keys: dict[str, Any] = {"repeats": REPEATS_AGAINST} | workload.model_dump(exclude_unset=True)
    keys |= {**flags.workload, "scopes": keys.get("scopes", {}) | dict(flags.scopes)}
    return parse_config(
        {"devices": [{"name": name} for name in workload.devices or ["local"]], "workloads": [keys]}, "the options"
    ).workloads[0]
