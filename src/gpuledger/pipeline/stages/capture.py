"""The stages that need a GPU: capture, metrics, and timing without the profiler."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from gpuledger.capture.inputs.places import is_library, named_paths
from gpuledger.capture.process.environment import workload_environment
from gpuledger.capture.process.listening import Seen
from gpuledger.capture.process.supervised import log_beside, machine_to_ourselves
from gpuledger.capture.profile import Profiled, profile, time_unprofiled
from gpuledger.capture.profilers.ncu import measure_scope, scope_path
from gpuledger.capture.profilers.nsys_export import export_sqlite
from gpuledger.capture.profilers.nsys_flags import may_trace_forks
from gpuledger.capture.profilers.torch import steps_for_a_short_program
from gpuledger.capture.revisions.guard import check_stayed_inside, doubts
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError, RunError
from gpuledger.common.files import files_under, write_json, write_private_json
from gpuledger.common.formatting import some_listed
from gpuledger.common.messages import say
from gpuledger.common.privacy import public_text
from gpuledger.config.model import Workload
from gpuledger.formats.analysis import ResultWarning, ScopeMetrics
from gpuledger.formats.manifest import INPUTS, Manifest
from gpuledger.pipeline.cache.outputs import read_outputs
from gpuledger.pipeline.cache.used_code import used_code_digests
from gpuledger.pipeline.plan.paths import STACKS, UNPROFILED, UNPROFILED_VERSION, Run
from gpuledger.pipeline.plan.products import rescue
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.stages.preparing import Prepared, about_not_lent, not_lent, prepared

# With its forks traced, a workload gets this many times as long as it took without, and these seconds more.
FORKS_SLOWDOWN, FORKS_SPARE_SECONDS = 3, 10
SHORT_SECONDS = 60
_OF_AN_ATTEMPT = re.compile(
    r"((manifest|metrics)-\w+|inputs|tree)\.json|(trace|rank\d+|metrics)(\.\d+)?\.(nsys-rep|qdrep|qdstrm|ncu-rep|json)"
)


def capture_run(target: Target, run: Run, log: Path, scheduled: bool) -> None:
    with _attempt(target, target.manifest(run), scheduled) as folder:
        with prepared(target, log, scheduled) as ready:
            named = {path.resolve() for path in named_paths(ready.workload, target.device) if path.is_file()}
            given = {path: signature(path) for path in named}
            manifest, seen = _profile(target, ready.workload, run, folder, log, scheduled)
            ready.watch.seen = seen
            if ready.tree:
                _check_revision(target, run, manifest, ready, seen, named)
        outputs = {Path(name).resolve() for name, output in read_outputs().items() if output["is_sure"]}
        used = seen.files | {path for path in named if signature(path) == given[path]}
        code = used - outputs - {ready.tree.twin(file) for file in outputs if ready.tree}
        manifest["provenance"]["source_digests"] = used_code_digests(target, code, ready.tree)
        manifest["provenance"]["pipeline_id"] = target.project.pipeline_id
        manifest["declared_key"], manifest["has_inputs"] = target.declared_key, True
        # A capture whose sources were edited meanwhile is reported with a warning, and is not reused.
        if ready.watch.edited and not ready.tree:
            manifest["changed_sources"] = [public_text(ascii(name)[1:-1]) for name in ready.watch.edited]
        write_private_json(folder / INPUTS, ready.watch.inputs)
        write_json(folder / target.manifest(run).name, manifest)


def _profile(target: Target, workload: Workload, run: Run, folder: Path, log: Path, scheduled: bool) -> Profiled:
    """Tracing forks can deadlock a program, so it is tried only where a first capture shows the need."""

    def attempt(chosen: Workload, into: Path, log: Path) -> Profiled:
        stacks, size = run.repeat == STACKS, target.size
        return profile(
            chosen, target.device, target.config, into, log, scheduled=scheduled, backtraces=stacks, size=size
        )

    started = time.monotonic()
    try:
        first = attempt(workload, folder, log)
    except RunError as error:
        # The whole of a long program would not fit in the profiler's memory.
        if time.monotonic() - started > SHORT_SECONDS or not (
            steps := steps_for_a_short_program(error, workload.steps)
        ):
            raise
        if run == target.runs[0]:
            say(f"Capturing {target.name} again, since it ended within the {workload.steps.skip} steps of warm-up.")
        return attempt(workload.model_copy(update={"steps": steps}), folder, log)
    seconds = FORKS_SLOWDOWN * (time.monotonic() - started) + FORKS_SPARE_SECONDS
    if not (may_trace_forks(workload) and (cause := _why_trace_forks(first.manifest, workload, folder))):
        return first
    say(f"Capturing {target.name} again with its forks traced, since {cause}. `forks: true` saves the first try.")
    with tempfile.TemporaryDirectory(dir=folder.parent) as second:
        try:
            traced = workload.model_copy(update={"forks": True, "timeout": min(workload.timeout, round(seconds))})
            again = attempt(traced, Path(second), log_beside(log, "forks"))
        except RunError as error:
            message = f"A second capture, with forks traced, failed: {public_text(error.reason.partition('. ')[0])}"
            first.manifest["warnings"].append(ResultWarning(code="forks_failed", message=f"{message.rstrip('.')}."))
            return first
        shutil.rmtree(folder)
        shutil.copytree(second, folder, copy_function=shutil.move)
    return again


def _why_trace_forks(manifest: Manifest, workload: Workload, folder: Path) -> str | None:
    codes = {warning["code"] for warning in manifest.get("warnings", [])}
    if "forks_used_gpu" in codes:
        return "one of them loaded CUDA"
    if "forks_not_traced" not in codes or any(expected.status == "cpu_only" for expected in workload.expect):
        return None
    from gpuledger.trace.inputs import identify
    from gpuledger.trace.reading import read_trace

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            kind, (file,) = identify([folder / manifest["report"]])
            trace = read_trace([export_sqlite(manifest["nsys"], file, Path(scratch)) if kind == "report" else file])
        except InputError:
            return None  # the export will say what is wrong
    return None if len(trace.operations) else "no GPU work was recorded without them"


def _check_revision(
    target: Target, run: Run, manifest: Manifest, ready: Prepared, seen: Seen, named: set[Path]
) -> None:
    assert ready.tree
    check_stayed_inside(ready.tree, seen)
    manifest["provenance"] |= {"revision": manifest["provenance"]["git_commit"], "git_dirty": False}
    libraries = {Path(name).resolve() for name in ready.watch.places.libraries}
    libraries.update(filter(is_library, seen.import_paths))
    warnings = list(doubts(ready.tree, seen, named, libraries))
    if not_lent(ready.tree):
        # The files' names go to the terminal only, since they can be secrets.
        message = (
            "The revision lacked some of the working tree's ignored files. List those that it reads under `shared`."
        )
        warnings.append(ResultWarning(code="data_not_lent", message=message))
        if run == target.runs[0]:
            say(f"warning: {target.name}: {about_not_lent(ready.tree)}")
    if warnings:
        manifest["warnings"] = manifest.get("warnings", []) + warnings


def time_without_profiler(target: Target, run: Run, log: Path, scheduled: bool) -> None:
    with (
        _turn(target, scheduled),
        target.unprofiled(run).building() as folder,
        prepared(target, log, scheduled) as ready,
    ):
        wall_ns = time_unprofiled(ready.workload, workload_environment(ready.workload, target.device, scheduled), log)
        write_json(folder / UNPROFILED, {"unprofiled_version": UNPROFILED_VERSION, "wall_ns": wall_ns})


def collect_metrics(target: Target, number: int, log: Path, scheduled: bool) -> None:
    """A failure is a result here, so that the report is still rendered. Publishing then fails the run."""
    request, output = target.workload.metrics[number - 1], target.metric_files[number - 1]
    measured = ScopeMetrics(
        path=scope_path(request),
        replay=request.replay,
        covers="kernel" if request.replay == "kernel" else "whole range",
        results=[],
        error=None,
    )
    with _attempt(target, output, scheduled) as folder:
        with prepared(target, log, scheduled) as ready:
            try:
                measured["replay"], measured["results"] = measure_scope(
                    target.workload, target.device, request, folder, log, ncu=target.config.ncu, scheduled=scheduled
                )
            except InputError as error:
                measured["error"] = public_text(error.reason)
        if changed := ready.watch.edited:
            measured["results"], measured["error"] = [], f"{some_listed(changed)} changed while ncu ran."
        write_json(folder / output.name, measured)


def _turn(target: Target, scheduled: bool) -> AbstractContextManager[None]:
    """Waits until no other capture runs on this machine. A scheduler sees to that itself."""
    if target.device.slurm and not scheduled:
        raise InputError("This is a SLURM device, and would be mislabelled here. Run with `--executor slurm --jobs N`.")
    return nullcontext() if scheduled else machine_to_ourselves()


@contextmanager
def _attempt(target: Target, output: Path, scheduled: bool) -> Iterator[Path]:
    """A folder that takes the place of `output`'s only if the attempt succeeds."""
    attempt, old = (output.parent.with_name(f"{output.parent.name}.{suffix}") for suffix in ("attempt", "old"))
    with _turn(target, scheduled):
        for leftover in (attempt, old):
            shutil.rmtree(leftover, ignore_errors=True)
        attempt.mkdir(parents=True)
        yield attempt
    output.parent.mkdir(exist_ok=True)
    rescue(output.parent, list(filter(_OF_AN_ATTEMPT.fullmatch, files_under(output.parent))))
    output.parent.rename(old)
    attempt.rename(output.parent)
    shutil.rmtree(old)
