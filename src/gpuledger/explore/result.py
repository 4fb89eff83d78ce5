"""Opens a result's folder: its JSON, which a clone has too, and the stored tables, which only its maker has."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuledger.attribution.ledger import Ledger
from gpuledger.columns.table import Column
from gpuledger.common.errors import InputError, nearest
from gpuledger.common.formatting import listed
from gpuledger.formats.analysis import Analysis, Figures, Process, ResultWarning, figure, labels_of
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.filenames import ANALYSIS, COMPARISON, RECORD, TABLES
from gpuledger.formats.migration import migrate_analysis, migrate_comparison
from gpuledger.formats.reading import blaming_edits, check_result, read_result
from gpuledger.formats.recorded import has_digest, recorded_digests
from gpuledger.pipeline.publish.labels import labelled
from gpuledger.pipeline.publish.sides import replaced_sides
from gpuledger.store.tables import ABOUT, open_tables, read_column
from gpuledger.trace.model import NONE

TIMES = ("cumulative_kernel_ns", "cumulative_transfer_ns", "cumulative_memset_ns", "cumulative_graph_ns")
MOST_LOOKED_AT = 200


class NoTablesError(InputError):
    """The stored tables are absent, or are not this analysis's. The message reads on from "they"."""


def cumulative_time(figures: Figures) -> int:
    return sum(figure(figures, name) for name in TIMES)


@dataclass
class Part:
    """The tables of one trace. A job has a part for each report, and any other analysis just one."""

    ledger: Ledger
    report: int | None
    offset_ns: int  # from its clock to the analysis's
    scope_index: Column  # for each of its scopes, the position in the analysis's `scopes`; NONE for the root
    first_iteration: int  # the position of its own in the analysis's `iterations`
    ranks: Column  # for each of its processes; NONE if unknown


class Owner(NamedTuple):
    process: Process
    iterations: range  # positions in the analysis's `iterations`


@dataclass
class Result:
    folder: Path
    analysis: Analysis
    _latest: Part | None = None

    @cached_property
    def reports(self) -> list[int | None]:
        job = self.analysis.get("job")
        return [report["rank"] for report in job["ranks"]] if job else [None]

    @cached_property
    def owners(self) -> list[Owner]:
        """Iterations are listed process by process. A pid alone would not tell two hosts' processes apart."""
        owners, first = [], 0
        for process in self.analysis["processes"]:
            count = sum(figure(process["iteration_summary"], name) for name in ("measured", "warmup"))
            owners.append(Owner(process, range(first, first := first + count)))
        return owners

    def owner_of(self, position: int) -> Owner:
        return next(owner for owner in self.owners if position in owner.iterations)

    @cached_property
    def labels(self) -> dict[str, str]:
        return labels_of(self.analysis)

    @cached_property
    def categories(self) -> dict[str, str]:
        return {kernel["name"]: kernel["category"] for kernel in self.analysis["kernels"]}

    @cached_property
    def scope_index(self) -> dict[tuple[str, ...], int]:
        return {tuple(scope["path"]): index for index, scope in enumerate(self.analysis["scopes"])}

    def parts(self) -> Iterator[Part]:
        """One at a time, since a job's would not fit in memory together."""
        return map(self.part, self.reports)

    def part(self, report: int | None) -> Part:
        """The latest one is kept, so that its tables are checked and read only once."""
        if self._latest is None or self._latest.report != report:
            self._latest = self._checked_part(report)
        return self._latest

    def _checked_part(self, report: int | None) -> Part:
        folder = self.folder / TABLES / ("" if report is None else f"rank{report}")
        if not any(folder.glob("*.parquet")):
            raise NoTablesError(f"are not in {self.folder}: git does not keep them. {self._remedy()}")
        self._check_digests(folder)
        try:
            part = self._opened(folder, report)
        except InputError as error:
            raise NoTablesError(f"cannot be read. {error}") from None
        if part is None:
            raise NoTablesError(f"are of another capture or other settings than its {ANALYSIS}. {self._remedy()}")
        return part

    def _check_digests(self, folder: Path) -> None:
        """Parquet's own checksums leave out footers, the headers of pages, and about.json."""
        for file, digest in self._unchecked.get(folder, ()):
            if not has_digest(file, digest):
                raise NoTablesError(
                    f"are damaged, or of another capture: the digest of {file} is not the one in {RECORD}. "
                    f"{self._remedy()}"
                )
        self._unchecked.pop(folder, None)

    @cached_property
    def _unchecked(self) -> dict[Path, list[tuple[Path, str]]]:
        """The tables' files and digests, by their folder."""
        by_folder: dict[Path, list[tuple[Path, str]]] = {}
        for file, digest in recorded_digests(self.folder).items():
            if file.suffix == ".parquet" or file.name == ABOUT:
                by_folder.setdefault(file.parent, []).append((file, digest))
        return by_folder

    def _remedy(self) -> str:
        if self.analysis["provenance"]["workload"]:
            return "Ask where the result was made, or run the pipeline here."
        return "Analyse the trace again."

    def _opened(self, folder: Path, report: int | None) -> Part | None:
        """None if they do not fit the analysis, as after a `git pull` that brought someone else's."""
        ledger, analysis = open_tables(folder), self.analysis
        owners = [owner for owner in self.owners if owner.process.get("report") == report]
        clocks = [] if report is None else [own["clock"] for own in analysis["job"]["ranks"] if own["rank"] == report]
        offset = clocks[0]["offset_ns"] if clocks else 0
        index = np.array([self.scope_index.get(tuple(path), NONE) for path in ledger.scopes.paths])
        iterations = [analysis["iterations"][at] for owner in owners for at in owner.iterations]
        stored = zip((ledger.iterations.start + offset).tolist(), ledger.iterations.warmup.tolist(), strict=True)
        on_gpu = sum(cumulative_time(owner.process["total"]) for owner in owners)
        fits = (index[1:] != NONE).all() and list(stored) == [(one["start_ns"], one["warmup"]) for one in iterations]
        fits = fits and int(read_column(folder, "operations", "duration").sum()) == on_gpu
        if fits and report is None:
            fits = len(index) == len(analysis["scopes"]) + 1 and (on_gpu or self._has_host_time_of(folder))
        rank_of = {owner.process["pid"]: owner.process.get("rank") for owner in owners}
        ranks = np.array([NONE if (rank := rank_of.get(pid)) is None else rank for pid in ledger.processes.pid], int)
        return Part(ledger, report, offset, index, owners[0].iterations.start if owners else 0, ranks) if fits else None

    def _has_host_time_of(self, folder: Path) -> bool:
        stored = int(read_column(folder, "visits", "end").sum()) - int(read_column(folder, "visits", "start").sum())
        return (stored - sum(scope["host_ns"] for scope in self.analysis["scopes"])) % 2**64 == 0  # the sums can wrap


@dataclass
class Compared:
    folder: Path
    comparison: Comparison

    @cached_property
    def replaced_sides(self) -> list[str]:
        return replaced_sides(self.comparison, self.folder)

    @cached_property
    def warnings(self) -> list[ResultWarning]:
        if not self.replaced_sides:
            return self.comparison["warnings"]
        reason = f"the analysis {' and '.join(self.replaced_sides)} was replaced after this comparison. Compare again"
        return labelled(self.comparison["warnings"], reason)


def side_of(compared: Compared, name: str) -> Result | None:
    """The first run of `before` or `after`, if that still lies where it did."""
    side = compared.comparison["before" if name == "before" else "after"]
    if name not in compared.replaced_sides and "analysis" in side:
        with suppress(InputError), opened(compared.folder / side["analysis"]) as result:
            return result if isinstance(result, Result) else None
    return None


@contextmanager
def opened(path: Path) -> Iterator[Result | Compared]:
    file = _result_file(path)
    data, is_whole = read_result(file)
    is_comparison = isinstance(data, dict) and not data.keys().isdisjoint(("gates", "verdict"))
    if not is_whole:
        check_result(file, data, Comparison if is_comparison else Analysis)
    with blaming_edits([file]):
        yield (
            Compared(file.parent, migrate_comparison(data))
            if is_comparison
            else Result(file.parent, migrate_analysis(data))
        )


def _result_file(path: Path) -> Path:
    if path.is_file() and path.suffix not in (".md", ".svg", ".parquet"):
        return path
    folder, names = path.parent if path.is_file() else path, (ANALYSIS, COMPARISON)
    if path.is_file() and path.stem == "comparison":
        names = (COMPARISON, ANALYSIS)
    if found := next((folder / name for name in names if (folder / name).is_file()), None):
        return found
    around = next(parent for parent in (folder, *folder.parents) if parent.is_dir())
    if results := nearest(str(folder), islice(_results_under(around), MOST_LOOKED_AT), 5):
        raise InputError(f"{path}: holds no result. The nearest folders that do are {listed(results)}.")
    raise InputError(
        f"{path}: holds no {ANALYSIS} or {COMPARISON}. Name a folder that `analyze` or the pipeline wrote."
    )


def _results_under(folder: Path) -> Iterator[str]:
    """Only where gpuledger puts them: a search of everything below a home folder would take minutes."""
    for pattern in ("*", "results/*/*", "results/comparisons/*/*", *["*/*", "comparisons/*/*"] * _is_ours(folder)):
        for name in (ANALYSIS, COMPARISON):
            yield from (str(file.parent) for file in sorted(folder.glob(f"{pattern}/{name}")))


def _is_ours(folder: Path) -> bool:
    return "results" in folder.resolve().parts
