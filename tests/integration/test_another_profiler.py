"""Capturing and exporting know a profiler only by its interface. This one is a STAND-IN that wraps nothing."""

import gzip
from dataclasses import dataclass

from gpuledger.capture.process.supervised import check_outcome
from gpuledger.capture.profilers.interface import Command
from gpuledger.capture.profilers.known import PROFILERS

from support.jobs import report
from support.project import small_trace


@dataclass(frozen=True)
class InsideTheProgram:
    """The workload writes its own report, gzipped, to where a variable says."""

    program: str = "none"

    @classmethod
    def for_capture(cls, *_):
        return cls()

    for_export = for_capture

    def provenance(self):
        return {"nsys_version": None, "nsys_flags": []}

    def command(self, argv, folder, environment):
        return Command(list(argv), {**environment, "REPORT": str(folder.absolute() / "trace.gz")})

    def checked(self, outcome, workload, log, subject):
        check_outcome(outcome, workload.timeout, log, subject)
        return outcome

    def reports(self, folder, _):
        return [folder / "trace.gz"]

    def warnings(self, *_):
        return []

    def is_timed_window(self, _):
        return False

    def export(self, file, folder, _):
        (folder / "trace.sqlite").write_bytes(gzip.decompress(file.read_bytes()))


def test_from_its_command_to_the_report(inside, monkeypatch):
    monkeypatch.setitem(PROFILERS, "inside", InsideTheProgram)
    monkeypatch.setattr("gpuledger.capture.profile.DEFAULT_PROFILER", "inside")
    inside.write("work.sh", f"gzip < '{small_trace(copies=4).save(inside.tools / 't.sqlite')}' > \"$REPORT\"")
    analysis = report(inside.target("command: sh work.sh"))
    assert (analysis["totals"]["transfer_count"], analysis["provenance"]["traces"][0]["name"]) == (12, "trace.gz")
    assert inside.new_captures() == []  # nsys did not run
