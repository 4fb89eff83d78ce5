"""Every path under results/, spelled once. The rules get their patterns from here too, by passing wildcards.

results/<workload>/<device>/          what is published
    raw/<repeat>/capture/             a run's report, its manifest, and the record of its inputs
    raw/<repeat>/<stage>-<key>/       what export, attribute and analyse made of it
    raw/<repeat>.rank<N>/             with a report for each rank, what was made of one rank's
    raw/render-<key>/                 the target's reports, as built
    history/                          the records of commits, and what `history` and `bisect` make of them
    variants/<variant>/               the same again, for each variant of a sweep
    variants/at.<commit>/             and for each revision; variants/<variant>_at.<commit>/ for both
results/raw/plans/<id>.json           what one start of the pipeline tells its jobs

Cache keys are in the names because Snakemake deletes a job's outputs before it runs, which would cost the last good
capture. Snakemake also cannot see a change to an imported module, and takes a clone's files for finished.
"""

from dataclasses import dataclass
from pathlib import Path

from gpuledger.common.locations import RESULTS
from gpuledger.formats.filenames import SQLITE, TABLES

RECEIPT = "receipt.json"
CONTENTS = "contents.json"  # names the trace that an export or its tables came from
OPERATIONS = f"{TABLES}/operations.parquet"  # the chief table: each kernel and transfer, with its scope
SURVEY, DESCRIBED = "survey.pickle", "ranks.pickle"  # what the jobs that analyse a run's ranks hand on
PROBLEM = "problem.json"  # in place of a product, where a rank's report is damaged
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
    def history(self) -> Path:
        return self.path / "history"

    @property
    def previous(self) -> Path:
        return self.raw / "previous"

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
OUTPUTS, PLANS = TOP.raw / "outputs.json", TOP.raw / "plans"


def result_name(owner: str, device: str, variant: str = "", commit: str = "") -> str:
    """The name of a target or a comparison, which is also its folder. `owner` is the workload or the comparison."""
    folder = "_".join(filter(None, (variant, commit and f"at.{commit}")))
    return f"{owner}/{device}/{VARIANTS}/{folder}" if folder else f"{owner}/{device}"


@dataclass(frozen=True)
class Run:
    """One execution of a workload, and the one trace that it leaves."""

    workload: str
    device: str
    repeat: str  # from "1", or STACKS
    variant: str = ""  # empty for the workload as the config gives it
    commit: str = ""  # empty for the working tree
    rank: int | None = None  # None for the whole job. For an imported job, a position among its files

    @property
    def target_name(self) -> str:
        return result_name(self.workload, self.device, self.variant, self.commit)

    @property
    def result(self) -> ResultFolder:
        return ResultFolder(RESULTS / self.target_name)

    @property
    def label(self) -> str:
        """The wildcard `run`, such as `2` or `2.rank3`."""
        return self.repeat if self.rank is None else f"{self.repeat}.rank{self.rank}"

    @property
    def folder(self) -> Path:
        return self.result.raw / self.label

    @property
    def event_csvs(self) -> Path:
        return self.folder / "csv"

    @property
    def sqlite_copy(self) -> Path:
        """Where a user's rule gets the export, under a name without a key."""
        return self.folder / SQLITE

    def manifest(self, key: str) -> Path:
        """All ranks of a run share it."""
        return self.result.raw / self.repeat / "capture" / f"manifest-{key}.json"

    def built(self, stage: str, key: str) -> Path:
        return self.folder / f"{stage}-{key}"

    def log(self, stage: str, *key: str) -> Path:
        return self.result.log(stage, self.label, *key)
