"""The stages that need a GPU: capture, and metrics."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from gpuledger.capture.ncu import measure_scope, scope_path
from gpuledger.capture.process import machine_to_ourselves
from gpuledger.capture.profile import profile
from gpuledger.capture.sources import source_digests, source_signatures
from gpuledger.capture.stamps import stamp_files, working_tree
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import write_json
from gpuledger.common.formatting import listed
from gpuledger.common.privacy import public_text
from gpuledger.formats.analysis import ScopeMetrics
from gpuledger.formats.manifest import TREE, TREE_VERSION, Tree
from gpuledger.pipeline.paths import STACKS, Run
from gpuledger.pipeline.preparing import prepared
from gpuledger.pipeline.recording import record_revision, record_usage
from gpuledger.pipeline.targets import Target


def capture(target: Target, run: Run, log: Path, scheduled: bool) -> None:
    with _attempt(target, target.manifest(run), scheduled) as folder:
        before = {name: signature(Path(name)) for name in working_tree()} if target.uses_working_tree else {}
        with prepared(target, log, scheduled) as ready, _watching_sources(target) as changed:
            manifest, learned = profile(
                ready.workload,
                target.device,
                folder,
                log,
                sources=target.sources,
                nsys=target.config.nsys,
                scheduled=scheduled,
                backtraces=run.repeat == STACKS,
                watched=ready.watched,
                size=target.size,
            )
        if target.workload.builtin:  # all of its sources are known beforehand
            learned = learned._replace(files=[], edited=[], rewritten=[], is_complete=True)
        elif ready.tree:
            learned = record_revision(manifest, target, ready, learned, run == target.runs[0])
        else:
            tree = working_tree()
            manifest["wrote"] = [name for name in tree if before.get(name) != signature(Path(name))]
            write_json(folder / TREE, Tree(tree_version=TREE_VERSION, files=stamp_files(tree, target.digests)))
        record_usage(manifest, target, ready, learned, scheduled)
        manifest["provenance"]["pipeline_id"] = target.planned.pipeline_id
        # Such a capture is reported, with a warning, but it stands for no version of the sources and is not reused.
        if changed := sorted({*changed, *map(public_text, learned.edited)}):
            manifest["changed_sources"] = changed
        write_json(folder / target.manifest(run).name, manifest)


def collect_metrics(target: Target, output: Path, log: Path, scheduled: bool) -> None:
    """A failure is a result here, so that the report is still rendered. The check stage then fails the run."""
    request = target.workload.metrics[target.metric_files.index(output)]
    measured = ScopeMetrics(
        path=scope_path(request),
        replay=request.replay,
        covers="kernel" if request.replay == "kernel" else "whole range",
        results=[],
        error=None,
    )
    with _attempt(target, output, scheduled) as folder:
        with prepared(target, log, scheduled), _watching_sources(target) as changed:
            try:
                measured["replay"], measured["results"] = measure_scope(
                    target.workload, target.device, request, folder, log, ncu=target.config.ncu, scheduled=scheduled
                )
            except InputError as error:
                measured["error"] = public_text(error.reason)
        if changed:
            measured["results"], measured["error"] = [], f"{listed(changed[:3])} changed while ncu ran."
        write_json(folder / output.name, measured)


@contextmanager
def _watching_sources(target: Target) -> Iterator[list[str]]:
    """Gives a list that, after the block, names the sources written to meanwhile, even if the edit was undone."""
    before, changed = {} if target.variant.commit else source_signatures(target.workload), list[str]()
    if not target.variant.commit and source_digests(target.workload, target.digests) != target.sources:
        raise InputError("Its sources changed after the pipeline started. Run the pipeline again.")
    yield changed
    changed += [public_text(str(path)) for path, seen in before.items() if signature(path) != seen]


@contextmanager
def _attempt(target: Target, output: Path, scheduled: bool) -> Iterator[Path]:
    """A folder that takes the place of `output`'s only if the attempt succeeds."""
    if target.device.slurm and not scheduled:
        raise InputError("This is a SLURM device, and would be mislabelled here. Run with `--executor slurm --jobs N`.")
    attempt, old = (output.parent.with_name(f"{output.parent.name}.{suffix}") for suffix in ("attempt", "old"))
    with nullcontext() if scheduled else machine_to_ourselves():
        for leftover in (attempt, old):
            shutil.rmtree(leftover, ignore_errors=True)
        attempt.mkdir(parents=True)
        yield attempt
    output.parent.mkdir(exist_ok=True)
    output.parent.rename(old)
    attempt.rename(output.parent)
    shutil.rmtree(old)
