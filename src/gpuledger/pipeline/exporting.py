"""The export stage: a report, a SQLite file or CSV files become a folder that the attribute stage can read."""

import os
import shutil
from pathlib import Path

from gpuledger.capture.environment import after_setup
from gpuledger.capture.export import REPORTS, SQLITE, export_csv, export_sqlite
from gpuledger.capture.profile import MANIFEST_VERSION
from gpuledger.capture.tools import find_tool, require_tool, tool_version
from gpuledger.errors import InputError
from gpuledger.files import read_json, write_json
from gpuledger.pipeline.status import job, remove_other_versions
from gpuledger.pipeline.targets import Target
from gpuledger.trace.inputs import identify, trace_files

CONTENTS = "contents.json"


def export(target: Target, run: str, folder: Path, log: Path) -> None:
    with job(target, f"export {run}", log):
        remove_other_versions(folder)
        folder.mkdir(parents=True, exist_ok=True)
        environment, sources, nsys = dict(os.environ), target.traces, None
        if target.is_captured:
            manifest, environment = read_json(target.manifest(run)), after_setup(target.device.setup)
            if manifest["manifest_version"] > MANIFEST_VERSION:
                raise InputError("A newer gpuledger made this capture. Upgrade gpuledger, or use `--forcerun capture`.")
            sources = [target.manifest(run).with_name(manifest["report"])]
            nsys = _nsys_that_captured(manifest["nsys"], manifest["provenance"]["nsys_version"], target, environment)
        elif not sources:
            from gpuledger.synthetic.example import write_example  # brings pandas, which no other export needs

            sources = [write_example(folder / "synthetic-example.sqlite")]
        kind, files = identify(sources)
        readable, references = files, []
        if kind == "report":
            nsys = nsys or require_tool("nsys", target.config.nsys)
            readable = [export_sqlite(nsys, files[0], folder, environment)]
            references = export_csv(nsys, folder, REPORTS, environment)
        elif kind == "sqlite" and (nsys := nsys or find_tool("nsys", target.config.nsys)):
            shutil.copyfile(files[0], folder / SQLITE)  # nsys opens it for writing
            references = export_csv(nsys, folder, REPORTS, environment)
        contents = {
            "files": list(map(str, readable)),
            "references": list(map(str, references)),
            "traces": trace_files(files),
        }
        write_json(folder / CONTENTS, contents)


def _nsys_that_captured(path: str, version: str | None, target: Target, environment: dict[str, str]) -> str:
    """An older nsys cannot read the report, and a newer one would not be what provenance says."""
    if tool_version(path, environment) == version:
        return path
    other = find_tool("nsys", target.config.nsys, environment)
    if other and tool_version(other, environment) == version:
        return other
    raise InputError(
        f"nsys {version}, which captured this report, is not at {path} here. "
        "Export on a node that has it, or capture again with `--forcerun capture`."
    )
