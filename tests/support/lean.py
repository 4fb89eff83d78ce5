"""An analysis that stores nothing until it is asked to, for the many tests of rules and verdicts."""

import pickle
from unittest.mock import patch

import gpuledger
from gpuledger.commands import analyze as command
from gpuledger.common.files import scratch_folder, write_json
from gpuledger.diagnosis import describing


def judge_from_a_file(reports, proposals, limits, judge=describing.judge):
    """Any proposal may be a rank's, which reaches the job that merges the ranks as a pickle."""
    return judge(reports, pickle.loads(pickle.dumps(proposals)), limits)


class LeanAnalysis:
    """Leaves analysis.json in `out`, and the reports if they are wanted."""

    def __init__(self, trace, out, reports=True, **options):
        def keep(ledger, *_, **__):
            self.ledger = ledger

        replaced = {"store_ledger": keep, "publish_analysis": move_files}
        if not reports:
            replaced["write_reports"] = lambda analysis, built, _: write_json(built / "analysis.json", analysis)
        with patch.multiple(command, **replaced), patch.object(describing, "judge", judge_from_a_file):
            self.out, self.analysis = out, gpuledger.analyze(trace, out, **options)

    def store(self):
        """Completes the folder, as `gpuledger analyze` would have left it."""
        with scratch_folder(self.out) as built:
            move_files(self.out, built)
            command.store_ledger(self.ledger, built, is_one_rank=False)
            command.publish_analysis(built, self.out)


def move_files(source, destination):
    for file in [file for file in source.iterdir() if file.is_file()]:
        file.replace(destination / file.name)
