"""A target is a variant of a workload on a device. It knows its runs, and the product that each stage makes of them."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.capture.inputs.places import Places, inputs_among, named_paths
from gpuledger.capture.inputs.variables import inherited_variables
from gpuledger.capture.sources import source_digests
from gpuledger.common.digests import DigestCache, Signature, data_digest, signature
from gpuledger.common.errors import InputError, MachineError
from gpuledger.common.formatting import printable
from gpuledger.common.privacy import public_command
from gpuledger.config.analysis import Settings
from gpuledger.config.launchers import rank_count
from gpuledger.config.load import settings_for
from gpuledger.config.model import IMPORTED, SYNTHETIC, Config, Device, Slurm, Workload
from gpuledger.formats.filenames import ANALYSIS, REPORT
from gpuledger.pipeline import keys
from gpuledger.pipeline.cache.changes import places_now
from gpuledger.pipeline.cache.present import Present, our_files
from gpuledger.pipeline.cache.reuse import Planned, Recall, read_planned, recall
from gpuledger.pipeline.keys import key_of
from gpuledger.pipeline.paths import STACKS, ResultFolder, Run, result_name, target_folder
from gpuledger.pipeline.products import Product
from gpuledger.pipeline.variants import Variant
from gpuledger.trace.inputs import identify
from gpuledger.trace.rank_files import distinct_names, rank_files

_CAPTURE_KEYS = {
    *("command", "builtin", "env", "workdir", "capture_range", "graphs", "nsys_flags", "gpus", "unprofiled"),
    *("delay", "duration", "forks", "linger", "exit_codes", "ready", "warmup", "load", "gpu_metrics", "build"),
    *("launcher", "ranks", "trace_ranks"),
}


class InputFile(NamedTuple):
    """A trace or a template, as it was when the pipeline started."""

    path: Path
    signature: Signature | None
    digest: str

    def check_unchanged(self) -> None:
        if signature(self.path) != self.signature:
            raise MachineError(f"{self.path} changed after the pipeline started. Run the pipeline again.")


class StageKeys(NamedTuple):
    attribute: str
    analyse: str
    render: str


@dataclass(frozen=True, eq=False)
class Target:
    """What it reads from the disk it reads once, so that all jobs of one pipeline agree on their keys."""

    config: Config
    workload: Workload
    device: Device
    config_files: tuple[str, ...]  # those given with --configfile
    digests: DigestCache
    is_on_node: bool = False  # in a cluster job, which reads the config again
    variant: Variant = field(default_factory=Variant)  # whose values are already in `workload`
    pipeline_id: str = ""
    present: Present = field(default_factory=Present)

    json_name, report_name = ANALYSIS, REPORT

    @property
    def name(self) -> str:
        return result_name(self.workload.name, self.device.name, self.variant.name)

    @property
    def subject(self) -> str:
        """How messages and jobs name it."""
        return self.name

    @property
    def result(self) -> ResultFolder:
        return target_folder(self.workload.name, self.device.name, self.variant.name)

    @property
    def is_captured(self) -> bool:
        return self.device.name not in (IMPORTED, SYNTHETIC)

    @property
    def uses_working_tree(self) -> bool:
        return not (self.workload.builtin or self.variant.commit)

    def run(self, label: str) -> Run:
        repeat, _, rank = label.partition(".rank")
        return Run(self.workload.name, self.device.name, repeat, self.variant.name, int(rank) if rank else None)

    @property
    def is_job(self) -> bool:
        """Whether it has a report for each rank."""
        return bool(self.workload.launcher or self.workload.ranks)

    @cached_property
    def size(self) -> int:
        """How many ranks its launcher starts."""
        workload, slurm = self.workload, self.device.slurm or Slurm()
        if not workload.launcher:
            return 1
        nodes = slurm.nodes if self.device.slurm else None
        said = rank_count(workload.launcher, nodes, slurm.tasks, os.environ | workload.env)
        if not (size := said if isinstance(workload.ranks, bool) else workload.ranks):
            raise InputError(
                f"workload '{workload.name}': its `launcher` does not say how many ranks it starts. Add `ranks: N`."
            )
        if max(workload.trace_ranks, default=0) >= size:
            raise InputError(f"workload '{workload.name}': `trace_ranks` must lie below {size}, its number of ranks.")
        return size

    def parts(self, run: Run) -> list[Run]:
        """What is exported and attributed by itself: each traced rank, or else the run."""
        if not self.is_job:
            return [run]
        # `size` is read even where `trace_ranks` is given, because it checks them.
        count = self.size if self.is_captured else len(self.imported_files)
        return [replace(run, rank=rank) for rank in sorted(set(self.workload.trace_ranks)) or range(count)]

    def imported_for(self, run: Run) -> list[InputFile]:
        return self.imported_files if run.rank is None else self.imported_files[run.rank : run.rank + 1]

    def paths_for(self, run: Run) -> list[Path]:
        return self.trace_paths if run.rank is None else [file.path for file in self.imported_for(run)]

    @property
    def repeats(self) -> list[Run]:
        return [self.run(str(number)) for number in range(1, self.workload.repeats + 1)]

    @property
    def runs(self) -> list[Run]:
        return self.repeats + [self.run(STACKS)] * self.workload.backtraces

    @cached_property
    def settings(self) -> Settings:
        return settings_for(self.config, self.workload)

    @property
    def wants_event_csvs(self) -> bool:
        return self.config.event_csvs if self.workload.event_csvs is None else self.workload.event_csvs

    @property
    def template_path(self) -> Path | None:
        chosen = self.workload.template or self.config.template
        return Path(chosen).expanduser() if chosen else None

    @property
    def trace_paths(self) -> list[Path]:
        return [Path(trace).expanduser() for trace in self.workload.trace]

    @cached_property
    def template(self) -> InputFile | None:
        return self._input_file(self.template_path) if self.template_path else None

    @cached_property
    def imported_files(self) -> list[InputFile]:
        if self.is_job and self.trace_paths:
            return list(map(self._input_file, rank_files(self.trace_paths)))
        files = [file for path in self.trace_paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
        return [self._input_file(file) for file in files if file.is_file()]

    def needs_export(self, run: Run) -> bool:
        """An imported SQLite or CSV trace is read where it lies."""
        try:
            return not self.trace_paths or identify(self.paths_for(run))[0] == "report"
        except InputError:
            return True  # that job will say what is wrong with the file, and the other targets go on

    @cached_property
    def imported_names(self) -> list[str]:
        paths = [file.path for file in self.imported_files]
        return distinct_names(paths) if self.is_job else [printable(path.name) for path in paths]

    def _input_file(self, path: Path) -> InputFile:
        seen, digest = signature(path), self.digests.of(path)
        if digest is None:
            raise InputError(f"workload '{self.workload.name}': {path} cannot be read. Check its permissions.")
        return InputFile(path, seen, digest)

    @cached_property
    def sources(self) -> dict[str, str]:
        return {} if self.variant.commit else self.working_sources

    @cached_property
    def working_sources(self) -> dict[str, str]:
        return source_digests(self.workload, self.digests)

    @cached_property
    def _capture_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The workload's and the device's. Defaults are left out, so that new options change no key."""
        booking: dict[str, Any] = {"slurm": {"account", "time_limit", "export_partition"}, "ncu_flags": True}
        workload = self.workload.model_dump(
            include=_CAPTURE_KEYS, exclude={"ready": {"timeout"}}, exclude_defaults=True
        )
        return workload, self.device.model_dump(exclude=booking, exclude_defaults=True)

    @property
    def setting_digests(self) -> dict[str, str]:
        """So that a later run can say which key has changed."""
        return {key: key_of(value) for own in self._capture_settings for key, value in own.items()}

    @cached_property
    def declared_key(self) -> str:
        """Hash of the settings and the declared sources that affect a capture."""
        if self.device.name == SYNTHETIC:
            return key_of(keys.synthetic_code())
        if self.device.name == IMPORTED:
            files = ([name, file.digest] for name, file in zip(self.imported_names, self.imported_files, strict=True))
            return key_of(*files, *["ranks"] * self.is_job)
        workload, device = self._capture_settings
        if self.variant.commit:
            return key_of(workload, device, self.variant.commit, self.workload.shared, self.workload.sources)
        return key_of(workload, device, self.sources)

    @cached_property
    def variables(self) -> dict[str, str]:
        return inherited_variables(self.workload)

    @cached_property
    def left_out(self) -> list[str]:
        return our_files(self.config, self.config_files, self.present)

    @cached_property
    def _places(self) -> dict[bool, Places]:
        return {}

    @property
    def working_root(self) -> Path:
        """The project that its `workdir` lies in."""
        return self.present.project_root(Path(self.workload.workdir))

    @cached_property
    def named_inputs(self) -> set[str]:
        return inputs_among(named_paths(self.workload, self.device), self.workload, self.present.root)

    def places(self, is_scheduled: bool) -> Places:
        if is_scheduled not in self._places:
            self._places[is_scheduled] = places_now(self, is_scheduled)
        return self._places[is_scheduled]

    @cached_property
    def recalled(self) -> Recall:
        return recall(self)

    @cached_property
    def planned(self) -> Planned:
        """A node has another environment, and sees other captures land. So it keeps to what the pipeline planned."""
        handed = read_planned(self.result, self.declared_key) if self.is_on_node else None
        return handed or Planned(self.declared_key, self.recalled.key, self.variables, self.left_out, self.pipeline_id)

    @property
    def capture_key(self) -> str:
        """Changes exactly when the capture must be made again."""
        return self.planned.capture_key

    @cached_property
    def config_digest(self) -> str:
        """Of the parts of the config that concern this target, so that editing another leaves its files alone."""
        return data_digest(
            [part.model_dump(exclude_defaults=True) for part in (self.workload, self.device, self.settings)]
        )

    @cached_property
    def reproduce(self) -> str:
        command = ["gpuledger", "run", str(self.result.path / REPORT), "--forceall"]
        command += ["--against", self.variant.commit] if self.variant.commit else []
        command += ["--executor", "slurm", "--jobs", "8"] if self.device.slurm else []
        return public_command(command + (["--configfile", *self.config_files] if self.config_files else []))

    @cached_property
    def made_from(self) -> dict[str, str]:
        """What of the user's a published result depends on. Upgrading gpuledger does not make it wrong."""
        template = self.template.digest if self.template else ""
        return {"capture": self.declared_key, "config": self.config_digest, "template": template}

    @cached_property
    def keys(self) -> StageKeys:
        scopes = self.settings.scopes.model_dump(exclude={"expect"})
        # As lists too, since the order of the rules decides which one applies.
        categories = list(self.settings.categories)
        attribute = key_of(self.capture_key, scopes, list(scopes["rename"]), keys.attributing_code())
        analyse = key_of(attribute, self.settings.model_dump(exclude={"expect"}), categories, keys.all_code())
        return StageKeys(attribute, analyse, render=key_of(analyse, self.made_from, self.reproduce))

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
        """Its key leaves our code out: the nsys that can read the report may be gone by the next upgrade."""
        return self._product(run, run.built("export", self.capture_key), self.capture_key)

    def unprofiled(self, run: Run) -> Product:
        """A timing without the profiler that a comparison asked for. It goes with this run's capture."""
        return self._product(run, run.built("unprofiled", self.capture_key), self.capture_key)

    def event_csvs(self, run: Run) -> Product:
        return self._product(run, run.event_csvs, self.capture_key)

    def tables(self, run: Run) -> Product:
        return self._product(run, run.built("attribute", self.keys.attribute), self.keys.attribute)

    def analysis(self, run: Run) -> Product:
        return self._product(run, run.built("analyse", self.keys.analyse), self.keys.analyse)

    def stored(self, run: Run) -> Product:
        """The one that holds the run's ledger and tables. A job's are whole only once its ranks are merged."""
        return self.analysis(run) if self.is_job else self.tables(run)

    def _product(self, run: Run, folder: Path, key: str) -> Product:
        return Product(folder, key, (self.manifest(run),) * self.is_captured, self.digests)

    @property
    def reports(self) -> Product:
        """All that is published for it."""
        return Product(self.result.built("render", self.keys.render), self.keys.render, self.measurements, self.digests)

    @property
    def outputs(self) -> list[Path]:
        """Of all the jobs that build its reports."""
        return [*self.measurements, *self.receipts(self.runs), self.reports.receipt]

    def receipts(self, runs: list[Run]) -> list[Path]:
        """Of the jobs between these runs' captures and their analyses."""
        parts = [part for run in runs for part in self.parts(run)]
        products = [self.export(part) for part in parts if self.needs_export(part)]
        return [product.receipt for product in (*products, *map(self.tables, parts), *map(self.analysis, runs))]


def devices_of(config: Config, workload: Workload) -> list[Device]:
    if workload.trace or workload.builtin == "synthetic_example":
        return [Device(name=IMPORTED if workload.trace else SYNTHETIC)]
    return [device for device in config.devices if device.name in workload.devices or not workload.devices]
