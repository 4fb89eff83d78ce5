"""Stamps a workload's inputs before it runs, and afterwards tells what it wrote from what someone edited meanwhile."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpuledger.capture.git import listed_files
from gpuledger.capture.inputs.files import (
    SETTINGS,
    is_code,
    is_unchanged,
    is_untouched,
    list_files,
    name_of,
    stamp_files,
)
from gpuledger.capture.inputs.packages import stamp_packages
from gpuledger.capture.inputs.places import Lookups, Places, find_places, importable, library_of, seen_from_anywhere
from gpuledger.capture.process.listening import Seen
from gpuledger.common.digests import Signature
from gpuledger.common.files import absolute
from gpuledger.common.locations import SNAKEMAKE_FOLDER
from gpuledger.formats.manifest import INPUTS_VERSION, Inputs, Stamp
from gpuledger.pipeline.cache.outputs import Output, Outputs, is_output, read_outputs, updating_outputs
from gpuledger.pipeline.plan.keys import key_of
from gpuledger.pipeline.plan.targets import Target


@dataclass
class Watch:
    """Set `seen` before the block ends. After it, `inputs` and `edited` are known."""

    target: Target
    places: Places
    files: dict[str, Stamp]
    began_ns: int
    built_ns: int = 0  # when the build had ended
    seen: Seen | None = None
    edited: list[str] = field(default_factory=list)

    @property
    def code_key(self) -> str:
        """Hash of the code and settings that people wrote, which decides whether `build` must run again."""
        outputs = read_outputs()
        written = (name for name in self.files if is_code(name) or name.endswith(SETTINGS))
        stamps = ((name, self.files[name]) for name in sorted(written))
        return key_of([stamp["sha256"] for name, stamp in stamps if not is_output(name, stamp["signature"], outputs)])

    @property
    def imported(self) -> list[str]:
        files = self.seen.files if self.seen else ()
        return sorted({file.relative_to(library).parts[0] for file in files if (library := library_of(file))})

    @property
    def inputs(self) -> Inputs:
        imported = self.imported
        packages = stamp_packages(self.places.libraries, imported, self.began_ns)
        return Inputs(
            inputs_version=INPUTS_VERSION,
            settings=self.target.setting_digests,
            paths=sorted(self.places.paths),
            left_out=self.target.project.left_out,
            files=self.files,
            libraries=sorted(self.places.libraries),
            imported=imported,
            packages=packages.digests,
            our_packages=packages.ours,
            variables=self.target.variables,
        )


def start_watch(target: Target, places: Places) -> Watch:
    began = time.time_ns()
    files, libraries = list_files(places.paths, target.project.left_out)
    return Watch(target, places.joined(Places(set(), libraries)), stamp_files(files, target.digests), began, began)


@contextmanager
def watching(target: Target, environment: Mapping[str, str], scheduled: bool) -> Iterator[Watch]:
    """What a workload wrote is noted even if it fails, or that would count as a change for every other capture."""
    keep = seen_from_anywhere if scheduled else lambda places: places
    watch = start_watch(target, keep(find_places(target.workload, target.device, environment, Lookups())))
    try:
        yield watch
    finally:
        unknown = _add_places(watch, keep(_loaded_from(watch, watch.seen))) if watch.seen else set()
        now = list_files(watch.places.paths, target.project.left_out).files
        written = (
            name for name in now.keys() | watch.files.keys() if not is_untouched(_was(watch, name), now.get(name))
        )
        with updating_outputs() as outputs:
            _note_outputs(watch, {name: now.get(name) for name in written if name not in unknown}, outputs)


def _was(watch: Watch, name: str) -> Signature | None:
    return watch.files[name]["signature"] if name in watch.files else None


def _loaded_from(watch: Watch, seen: Seen) -> Places:
    """The places that the run loaded code from. They count whatever `sources` says, and whichever Python it chose."""
    lookups = Lookups()  # anew, since the run may have installed something
    workload, root, ours = watch.target.workload, lookups.root, SNAKEMAKE_FOLDER.resolve()
    libraries = {file: library_of(file) for file in seen.files}
    places, modules = (
        importable({*seen.import_paths, *filter(None, libraries.values())}, workload, lookups),
        dict(seen.modules),
    )
    for file in {*modules.values(), *(file for file in seen.files if file.is_relative_to(root))}:
        if not (workload.builtin or libraries[file] or file.is_relative_to(ours) or not file.exists()):
            is_generated = not file.is_relative_to(root) and file.stat().st_ctime_ns > watch.began_ns
            places.paths.update({name_of(file, root)} - watch.files.keys() if not is_generated else ())
    return places


def _add_places(watch: Watch, places: Places) -> set[str]:
    """Stamps places that were found only by the run. Returns their code that has changed since the run began."""
    known, watch.places = watch.places.paths, watch.places.joined(places)
    if places.paths <= known:
        return set()
    # The known places come first in both lists, so a file that lies in both has one name.
    old, new = (list_files(paths, watch.target.project.left_out).files for paths in (known, watch.places.paths))
    added = {name: stats for name, stats in new.items() if name not in old}
    settled = {name: stats for name, stats in added.items() if max(stats[2:]) <= watch.began_ns}
    watch.files |= stamp_files(settled, watch.target.digests)
    return set(filter(is_code, added.keys() - settled.keys()))


def _note_outputs(watch: Watch, written: Mapping[str, Signature | None], outputs: Outputs) -> None:
    """Nothing says who wrote a file. So one that people edit is an output only once two captures have written it.

    Tracked settings, and a tracked file that the command names, never are: people tune those while captures run.
    """
    target, top, root = watch.target, watch.target.project.lookups.root, watch.target.working_root
    tracked = cache(lambda: {name_of(root / name, top) for name in listed_files(root)})
    declared = {name_of(absolute(name), top) for name in target.sources}
    for name, now in sorted(written.items()):
        was_left_so = name in outputs and is_untouched(outputs[name]["left"], _was(watch, name))
        is_build_product = bool(now and now[3] < watch.built_ns) and name not in tracked()
        writers = sorted({target.workload.name, *(outputs[name]["writers"] if was_left_so else ())})
        is_made = outputs[name]["is_made"] if was_left_so else name not in watch.files and not is_build_product
        if name in declared:
            watch.edited.append(name)
        elif name not in watch.files or (was_left_so and outputs[name]["is_sure"]):
            outputs[name] = Output(left=now, is_sure=True, writers=writers, is_made=is_made)
        elif name.endswith("/"):
            continue  # it stands for many files, and not all of them are outputs
        elif is_code(name) and not is_build_product and not is_unchanged(name, watch.files[name], now, target.digests):
            watch.edited.append(name)
        else:
            is_doubtful = not was_left_so and (is_code(name) or name.endswith(SETTINGS) or name in tracked())
            is_tuned = (name.endswith(SETTINGS) or name in target.named_inputs) and name in tracked()
            outputs[name] = Output(left=now, is_sure=not (is_doubtful or is_tuned), writers=writers, is_made=is_made)
            # An edit that was undone may still have run.
            has_run = watch.seen and Path(name).resolve() in watch.seen.files
            watch.edited += [name] * bool(is_doubtful and is_code(name) and has_run and not is_build_product)
