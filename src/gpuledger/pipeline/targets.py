"""A target is a workload on a device. It knows its files, and the digests that say when they are out of date."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from gpuledger.capture.sources import source_digests
from gpuledger.config.analysis import Settings
from gpuledger.config.load import settings_for
from gpuledger.config.model import IMPORTED, SYNTHETIC, Config, Device, Workload
from gpuledger.files import data_digest, file_digest
from gpuledger.locations import PACKAGE
from gpuledger.outputs import ANALYSIS

RESULTS = Path("results")
STACKS_RUN = "stacks"
KEY_LENGTH = 16
# Larger traces are told apart by size and time, so that starting the pipeline never reads gigabytes.
LARGEST_HASHED_TRACE = 64 << 20
_CAPTURE_KEYS = {"command", "builtin", "env", "workdir", "capture_range", "graphs", "nsys_flags", "gpus", "unprofiled"}


@cache
def package_digest() -> str:
    """Snakemake does not see the modules that a script imports."""
    files = sorted(file for pattern in ("*.py", "*.j2") for file in PACKAGE.rglob(pattern))
    return data_digest([file_digest(file) for file in files if "bundled" not in file.relative_to(PACKAGE).parts])


@dataclass(frozen=True)
class Target:
    config: Config
    workload: Workload
    device: Device

    def __repr__(self) -> str:
        return self.name  # Snakemake prints params, and the config holds environment values

    @property
    def name(self) -> str:
        return f"{self.workload.name}/{self.device.name}"

    @property
    def folder(self) -> Path:
        return RESULTS / self.name

    @property
    def raw(self) -> Path:
        return self.folder / "raw"

    @property
    def is_captured(self) -> bool:
        return self.device.name not in (IMPORTED, SYNTHETIC)

    @property
    def repeats(self) -> list[str]:
        return [str(run) for run in range(1, self.workload.repeats + 1)]

    @property
    def runs(self) -> list[str]:
        return self.repeats + [STACKS_RUN] * self.workload.backtraces

    @property
    def settings(self) -> Settings:
        return settings_for(self.config, self.workload)

    @property
    def template(self) -> Path | None:
        chosen = self.workload.template or self.config.template
        return Path(chosen).expanduser() if chosen else None

    @property
    def traces(self) -> list[Path]:
        return [Path(trace).expanduser() for trace in self.workload.trace]

    @cached_property
    def capture_key(self) -> str:
        """Changes exactly when the capture must be made again. Defaults are left out, so new options change no key."""
        if self.device.name == SYNTHETIC:
            return package_digest()[:KEY_LENGTH]
        if self.device.name == IMPORTED:
            files = [file for path in self.traces for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
            return data_digest([_identity(file) for file in files if file.is_file()])[:KEY_LENGTH]
        booking = {"slurm": {"account", "time_limit", "export_partition"}}
        device = self.device.model_dump(exclude=booking, exclude_defaults=True)
        workload = self.workload.model_dump(include=_CAPTURE_KEYS, exclude_defaults=True)
        return data_digest([workload, device, source_digests(self.workload)])[:KEY_LENGTH]

    @property
    def config_digest(self) -> str:
        """Of the parts of the config that concern this target, so that editing another leaves its files alone."""
        return data_digest(
            [part.model_dump(exclude_defaults=True) for part in (self.workload, self.device, self.settings)]
        )

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the published results would."""
        template = file_digest(self.template) if self.template else None
        return data_digest([self.capture_key, self.config_digest, template, package_digest()])

    # Digests are in these names, so being up to date does not depend on the records in .snakemake/, and a job
    # that fails deletes no good capture.

    def manifest(self, run: str) -> Path:
        return self.raw / run / "capture" / f"manifest-{self.capture_key}.json"

    def exported(self, run: str) -> Path:
        return self.raw / run / f"export-{self.capture_key}"

    def figures(self, run: str) -> Path:
        return self.raw / run / f"attribute-{self.fingerprint[:KEY_LENGTH]}" / "figures.json"

    @property
    def metric_files(self) -> list[Path]:
        keys = (
            data_digest([self.capture_key, request.model_dump(exclude={"timeout"})])
            for request in self.workload.metrics
        )
        return [
            self.raw / f"metrics-{number}" / f"metrics-{key[:KEY_LENGTH]}.json" for number, key in enumerate(keys, 1)
        ]

    @property
    def has_captures(self) -> bool:
        return all(self.manifest(run).is_file() for run in self.runs)

    @property
    def is_current(self) -> bool:
        """Whether the reports in the folder were made here, from the sources and config as they are now."""
        stamp = self.raw / "rendered"
        is_rendered = stamp.is_file() and stamp.read_text() == self.fingerprint and (self.folder / ANALYSIS).is_file()
        return is_rendered and (self.has_captures or not self.is_captured)


def _identity(file: Path) -> list[object]:
    status = file.stat()
    return [
        file.name,
        file_digest(file) if status.st_size <= LARGEST_HASHED_TRACE else [status.st_size, status.st_mtime_ns],
    ]


def targets_of(config: Config) -> list[Target]:
    targets = []
    for workload in config.workloads:
        if workload.trace or workload.builtin == "synthetic_example":
            devices = [Device(name=IMPORTED if workload.trace else SYNTHETIC)]
        else:
            devices = [device for device in config.devices if device.name in workload.devices or not workload.devices]
        targets += [Target(config, workload, device) for device in devices]
    return targets
