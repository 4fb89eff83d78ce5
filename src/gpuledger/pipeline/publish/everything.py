"""Brings all of results/ up to date: each result, those that the config no longer has, and the index."""

from gpuledger.common.files import locked, remove_scratch_folders, scratch_folder
from gpuledger.formats.filenames import is_sweep_chart
from gpuledger.pipeline.plan.paths import PUBLISHING_LOCK, TOP
from gpuledger.pipeline.plan.plan import Plan
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.index import index_files
from gpuledger.pipeline.publish.ownership import OwnedFolder
from gpuledger.pipeline.publish.publishing import publish, relabel
from gpuledger.pipeline.publish.status import LACKS_A_FILE, leftovers, still_stands

_NOT_IN_CONFIG = "it is not in the config that last ran here"


def publish_all(plan: Plan) -> None:
    """Targets come first, since the state of a comparison and the index depend on them."""
    with locked(PUBLISHING_LOCK):
        for folder in (TOP, *(result.result for result in plan.results)):
            remove_scratch_folders(folder.path)
        for result in plan.results:
            publish(result)
        for result in plan.unusable:
            # A clone has no traces, and the reports of them are true all the same.
            if (result if isinstance(result, Target) else result.after).is_captured:
                relabel(OwnedFolder(result.result.path, plan.project.digests), LACKS_A_FILE)
            result.result.checked.unlink(missing_ok=True)
        for leftover in leftovers(plan):
            owned = OwnedFolder(leftover.path, plan.project.digests)
            is_against = {"commit", "after"} <= owned.record.made_from.keys()
            reason = "the working tree's side has changed since this comparison" if is_against else _NOT_IN_CONFIG
            relabel(owned, None if still_stands(plan, leftover) else reason)
            leftover.checked.unlink(missing_ok=True)
        _publish_index(index_files(plan), OwnedFolder(TOP.path, plan.project.digests))


def _publish_index(files: dict[str, str], folder: OwnedFolder) -> None:
    """A file that is as it should be is left untouched."""
    with scratch_folder(folder.path) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text, encoding="utf-8")
        folder.publish_beside(scratch, replaces=is_sweep_chart)
