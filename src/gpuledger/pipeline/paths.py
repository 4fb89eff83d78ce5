"""Every path under results/, spelled once. The rules get their patterns from here too, by passing wildcards.

results/<workload>/<device>/          what is published
    raw/<repeat>/capture/             a run's report, its manifest, and the record of its inputs
    raw/<repeat>/<stage>-<key>/       what export, attribute and analyse made of it
    raw/<repeat>.rank<N>/             with a report for each rank, what export and attribute made of that one
    raw/render-<key>/                 the target's reports, as built
    variants/<variant>/               the same again, for each variant of a sweep and each revision
"""

from dataclasses import dataclass
from pathlib import Path

from gpuledger.common.locations import RESULTS

RECEIPT = "receipt.json"
CONTENTS = "contents.json"  # names the trace that an export or its tables came from
UNPROFILED, UNPROFILED_VERSION = "unprofiled.json", 1  # the time of a run without the profiler
STACKS = "stacks"  # in place of a repeat's number, for the run that records call stacks
VARIANTS = "variants"
COMPARISONS = RESULTS / "comparisons"


@dataclass(frozen=True)
class ResultFolder:
    """Where a target, a comparison or the index is published. What lies under its raw/ is never committed."""

    path: Path

    @property
    def raw(self) -> Path:
        return self.path / "raw"

    @property
    def checked(self) -> Path:
        """Exists while the published result is current and passes its checks or gates."""
        return self.raw / "checked"

    @property
    def previous(self) -> Path:
        return self.raw / "previous"

    @property
    def planned(self) -> Path:
        """What the pipeline tells its cluster jobs."""
        return self.raw / "planned.json"

    @property
    def failures(self) -> Path:
        return self.raw / "failures"

    @property
    def logs(self) -> Path:
        return self.raw / "logs"

    def log(self, *words: str) -> Path:
        return self.logs / f"{'-'.join(words)}.log"

    def built(self, stage: str, key: str) -> Path:
        return self.raw / f"{stage}-{key}"

    def compared(self, look: str, key: str) -> Path:
        return self.raw / f"look-{look}" / f"compare-{key}"

    def metrics(self, number: str, key: str) -> Path:
        return self.raw / f"metrics-{number}" / f"metrics-{key}.json"


TOP = ResultFolder(RESULTS)
DIGEST_CACHE, PUBLISHING_LOCK = TOP.raw / "digests.json", TOP.raw / "publishing.lock"
OUTPUTS = TOP.raw / "outputs.json"


def result_name(owner: str, device: str, variant: str = "") -> str:
    """Of a target or a comparison. In the rules, the wildcard `device` holds all that follows the owner."""
    return f"{owner}/{device}/{VARIANTS}/{variant}" if variant else f"{owner}/{device}"


def target_folder(workload: str, device: str, variant: str = "") -> ResultFolder:
    return ResultFolder(RESULTS / result_name(workload, device, variant))


def comparison_folder(name: str, device: str, variant: str = "") -> ResultFolder:
    return ResultFolder(COMPARISONS / result_name(name, device, variant))


@dataclass(frozen=True)
class Run:
    """One execution of a workload, and the one trace that it leaves."""

    workload: str
    device: str
    repeat: str  # from "1", or STACKS
    variant: str = ""  # empty for the workload as the config gives it
    rank: int | None = None  # None for the whole job. For an imported one, a position among its files

    @property
    def result(self) -> ResultFolder:
        return target_folder(self.workload, self.device, self.variant)

    @property
    def label(self) -> str:
        return self.repeat if self.rank is None else f"{self.repeat}.rank{self.rank}"

    @property
    def folder(self) -> Path:
        return self.result.raw / self.label

    @property
    def event_csvs(self) -> Path:
        return self.folder / "csv"

    def manifest(self, key: str) -> Path:
        """One for all ranks."""
        return self.result.raw / self.repeat / "capture" / f"manifest-{key}.json"

    def built(self, stage: str, key: str) -> Path:
        return self.folder / f"{stage}-{key}"

    def log(self, stage: str, *key: str) -> Path:
        return self.result.log(stage, self.label, *key)
