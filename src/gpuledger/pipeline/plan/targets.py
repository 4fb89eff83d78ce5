"""A target is a variant of a workload on a device, at a commit. It knows its runs, and each stage's product."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.capture.inputs.places import inputs_among, named_paths
from gpuledger.capture.inputs.variables import inherited_by
from gpuledger.capture.profilers.nsys_export import EVENT_REPORTS
from gpuledger.common.digests import DigestCache, Signature, data_digest, signature
from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.formatting import printable
from gpuledger.common.locations import RESULTS
from gpuledger.common.privacy import public_command
from gpuledger.config.analysis import Settings
from gpuledger.config.load import settings_for
from gpuledger.config.model import IMPORTED, SYNTHETIC, Config, Device, Workload
from gpuledger.formats.filenames import ANALYSIS, REPORT, SQLITE
from gpuledger.pipeline.plan.keys import key_of
from gpuledger.pipeline.plan.paths import (
    DESCRIBED,
    OPERATIONS,
    STACKS,
    SURVEY,
    UNPROFILED,
    ResultFolder,
    Run,
    result_name,
)
from gpuledger.pipeline.plan.products import Product
from gpuledger.pipeline.plan.project import Project
from gpuledger.pipeline.plan.variants import Variant
from gpuledger.trace.inputs import TraceKind, identify
from gpuledger.trace.rank_files import distinct_names

MOST_SHARES = 32
_CAPTURE_KEYS = {
    *("command", "builtin", "env", "workdir", "capture_range", "graphs", "nsys_flags", "gpus", "unprofiled"),
    *("delay", "duration", "forks", "linger", "exit_codes", "ready", "warmup", "load", "gpu_metrics", "build"),
    *("launcher", "ranks", "trace_ranks", "profiler", "steps", "annotations", "memory"),
}


class InputFile(NamedTuple):
    """A trace or a template, as it was when the pipeline started."""

    path: Path
    signature: Signature | None
    digest: str

    def check_unchanged(self) -> None:
        if signature(self.path) != self.signature:
            raise MachineError(f"{self.path} changed after the pipeline started. Run the pipeline again.")


class Recall(NamedTuple):
    """What the cache says of a target's earlier captures."""

    key: str = ""  # of the capture that is current, or of the capture to make
    outdated: Sequence[str] = ()  # the time of each capture that is no longer current
    changed: Sequence[str] = ()  # in words, what has changed since the last capture, if none is current


class StageKeys(NamedTuple):
    attribute: str
    analyse: str
    render: str


@dataclass(frozen=True, eq=False)
class Target:
    project: Project
    workload: Workload
    device: Device
    variant: Variant = field(default_factory=Variant)  # whose values are already in `workload`
    commit: str = ""  # its first digits; empty for the working tree

    # The rest is read once, by planning.py, so that all jobs of a pipeline agree on their keys.
    working_sources: dict[str, str] = field(default_factory=dict)  # digests, by name
    imported_files: list[InputFile] = field(default_factory=list)
    template: InputFile | None = None
    size: int = 1  # how many ranks its launcher starts
    recalled: Recall = field(default_factory=Recall)
    problem: str | None = None  # why it cannot be made, as for a missing file

    json_name, report_name = ANALYSIS, REPORT

    @property
    def config(self) -> Config:
        return self.project.config

    @property
    def digests(self) -> DigestCache:
        return self.project.digests

    @property
    def name(self) -> str:
        return result_name(self.workload.name, self.device.name, self.variant.name, self.commit)

    @property
    def subject(self) -> str:
        """How messages name it."""
        return self.name

    @property
    def result(self) -> ResultFolder:
        return ResultFolder(RESULTS / self.name)

    @property
    def is_captured(self) -> bool:
        return self.device.name not in (IMPORTED, SYNTHETIC)

    @property
    def has_ranks(self) -> bool:
        """Whether it has a report for each rank."""
        return bool(self.workload.launcher or self.workload.ranks)

    @cached_property
    def settings(self) -> Settings:
        return settings_for(self.config, self.workload)

    @property
    def wants_event_csvs(self) -> bool:
        return self.config.event_csvs if self.workload.event_csvs is None else self.workload.event_csvs

    # Its runs.

    def run(self, label: str) -> Run:
        repeat, _, rank = label.partition(".rank")
        names = self.workload.name, self.device.name
        return Run(*names, repeat, self.variant.name, self.commit, int(rank) if rank else None)

    @property
    def repeats(self) -> list[Run]:
        return [self.run(str(number)) for number in range(1, self.workload.repeats + 1)]

    @property
    def runs(self) -> list[Run]:
        return self.repeats + [self.run(STACKS)] * self.workload.backtraces

    @property
    def borrows_code(self) -> bool:
        """Whether each run takes its shapes and stacks from the further run, which then has no analysis of its own."""
        return self.workload.profiler == "torch" and self.workload.backtraces

    @property
    def analysed_runs(self) -> list[Run]:
        return self.repeats if self.borrows_code else self.runs

    def parts(self, run: Run) -> list[Run]:
        """What is exported and attributed by itself: each traced rank, or else the whole run."""
        if not self.has_ranks:
            return [run]
        count = self.size if self.is_captured else len(self.imported_files)
        return [replace(run, rank=rank) for rank in sorted(set(self.workload.trace_ranks)) or range(count)]

    def shares(self, run: Run) -> list[Run]:
        """The ranks are analysed in shares, since a job for each small one would cost more than its work.

        A share goes by the label of one rank, whichever ranks it holds.
        """
        return self.parts(run)[:MOST_SHARES]

    # What it reads.

    @property
    def trace_paths(self) -> list[Path]:
        return [Path(trace).expanduser() for trace in self.workload.trace]

    def imported_for(self, run: Run) -> list[InputFile]:
        return self.imported_files if run.rank is None else self.imported_files[run.rank : run.rank + 1]

    def paths_for(self, run: Run) -> list[Path]:
        return self.trace_paths if run.rank is None else [file.path for file in self.imported_for(run)]

    def trace_kind(self, run: Run) -> TraceKind:
        if self.workload.profiler == "torch":
            return "torch"
        try:
            return identify(self.paths_for(run))[0] if self.trace_paths else "report"
        except InputError:
            return "report"  # its export will say what is wrong with the file, and the other targets go on

    def needs_export(self, run: Run) -> bool:
        """Any other kind of trace is read where it lies."""
        return self.trace_kind(run) == "report"

    @cached_property
    def imported_names(self) -> list[str]:
        paths = [file.path for file in self.imported_files]
        return distinct_names(paths) if self.has_ranks else [printable(path.name) for path in paths]

    @property
    def sources(self) -> dict[str, str]:
        return {} if self.commit else self.working_sources

    @cached_property
    def variables(self) -> dict[str, str]:
        return inherited_by(self.workload, self.project.variables)

    @property
    def working_root(self) -> Path:
        """The repository that its `workdir` lies in, or else that folder."""
        return self.project.lookups.project_root(Path(self.workload.workdir))

    @cached_property
    def named_inputs(self) -> set[str]:
        return inputs_among(named_paths(self.workload, self.device), self.workload, self.project.lookups.root)

    # Its keys.

    @cached_property
    def _capture_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The workload's and the device's settings. Defaults are left out, so that a new option changes no key."""
        booking: dict[str, Any] = {"slurm": {"account", "time_limit", "export_partition"}, "ncu_flags": True}
        workload = self.workload.model_dump(
            include=_CAPTURE_KEYS, exclude={"ready": {"timeout"}}, exclude_defaults=True
        )
        return workload, self.device.model_dump(exclude=booking, exclude_defaults=True)

    @property
    def setting_digests(self) -> dict[str, str]:
        """A digest of each setting that affects a capture, so that a later run can say which has changed."""
        return {key: key_of(value) for settings in self._capture_settings for key, value in settings.items()}

    @cached_property
    def declared_key(self) -> str:
        """Hash of the settings and the declared sources that affect a capture.

        Its other inputs are compared in cache/ instead. In the key they would change the keys of earlier releases.
        """
        if self.device.name == SYNTHETIC:
            return self.project.code.synthetic
        if self.device.name == IMPORTED:
            files = ([name, file.digest] for name, file in zip(self.imported_names, self.imported_files, strict=True))
            return key_of(*files, *["ranks"] * self.has_ranks)
        workload, device = self._capture_settings
        if self.commit:
            return key_of(workload, device, self.commit, self.workload.shared, self.workload.sources)
        return key_of(workload, device, self.sources)

    @property
    def capture_key(self) -> str:
        """Changes exactly when the capture must be made again."""
        return self.recalled.key

    @cached_property
    def config_digest(self) -> str:
        """Hash of the config's parts that concern this target, so that editing another leaves its files alone."""
        parts, implied = (self.workload, self.device, self.settings), {"scopes": {"find_warmup"}}  # by `warmup`
        return data_digest([part.model_dump(exclude_defaults=True, exclude=implied) for part in parts])

    @cached_property
    def reproduce(self) -> str:
        command, files = ["gpuledger", "run", str(self.result.path / REPORT), "--forceall"], self.project.config_files
        command += ["--against", self.commit] if self.commit else []
        command += ["--executor", "slurm", "--jobs", "8"] if self.device.slurm else []
        return public_command(command + (["--configfile", *files] if files else []))

    @cached_property
    def made_from(self) -> dict[str, str]:
        """Digests of the user's inputs to a published result. An upgrade of gpuledger changes none of them."""
        template = self.template.digest if self.template else ""
        return {"capture": self.declared_key, "config": self.config_digest, "template": template}

    @cached_property
    def keys(self) -> StageKeys:
        code, scopes = self.project.code, self.settings.scopes.model_dump(exclude={"expect"})
        # The rules also go in as lists, since their order decides which one applies.
        renames, categories = list(scopes["rename"]), list(self.settings.categories)
        attribute = key_of(self.capture_key, scopes, renames, code.attribute)
        analyse = key_of(attribute, self.settings.model_dump(exclude={"expect"}), categories, code.analyse)
        return StageKeys(attribute, analyse, render=key_of(analyse, self.made_from, self.reproduce, code.render))

    # What its jobs make.

    def manifest(self, run: Run) -> Path:
        return run.manifest(self.capture_key)

    @cached_property
    def metric_files(self) -> list[Path]:
        flags = [*self.device.ncu_flags, *self.workload.ncu_flags]
        requests = [request.model_dump(exclude={"timeout"}, exclude_none=True) for request in self.workload.metrics]
        return [
            self.result.metrics(str(number), key_of(self.capture_key, request, *flags))
            for number, request in enumerate(requests, 1)
        ]

    @property
    def measurements(self) -> tuple[Path, ...]:
        """The outputs of the jobs that need a GPU."""
        return (*map(self.manifest, self.runs), *self.metric_files) if self.is_captured else ()

    def export(self, run: Run) -> Product:
        return self._product(run, "export", SQLITE, self.capture_key)

    def unprofiled(self, run: Run) -> Product:
        """A timing without the profiler that a comparison asked for. It goes with this run's capture."""
        return self._product(run, "unprofiled", UNPROFILED, self.capture_key)

    def event_csvs(self, run: Run) -> Product:
        return replace(self.export(run), folder=run.event_csvs, main_file=f"{next(iter(EVENT_REPORTS))}.csv")

    def tables(self, run: Run) -> Product:
        return self._product(run, "attribute", OPERATIONS, self.keys.attribute)

    def survey(self, run: Run) -> Product:
        return self._product(run, "survey", SURVEY, self.keys.analyse)

    def described(self, share: Run) -> Product:
        return self._product(share, "ranks", DESCRIBED, self.keys.analyse)

    def analysis(self, run: Run) -> Product:
        return self._product(run, "analyse", ANALYSIS, self.keys.analyse)

    def stored(self, run: Run) -> Product:
        """The product that holds the run's ledger and tables. With ranks, they are whole only once merged."""
        return self.analysis(run) if self.has_ranks else self.tables(run)

    def manifests_behind(self, run: Run) -> tuple[Path, ...]:
        runs = (run, self.run(STACKS)) if self.borrows_code else (run,)
        return tuple(map(self.manifest, runs)) if self.is_captured else ()

    def _product(self, run: Run, stage: str, main_file: str, key: str) -> Product:
        return Product(run.built(stage, key), main_file, key, self.manifests_behind(run), self.digests)

    @property
    def reports(self) -> Product:
        """All that is published for it."""
        key = self.keys.render
        return Product(self.result.built("render", key), REPORT, key, self.measurements, self.digests)
