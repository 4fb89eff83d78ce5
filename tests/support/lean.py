"""An analysis that stores nothing until it is asked to, for the many tests of rules and verdicts."""

from unittest.mock import patch

import gpuledger
from gpuledger.common.files import scratch_folder, write_json
from gpuledger.pipeline import standalone


class LeanAnalysis:
    """Leaves analysis.json in `out`, and the reports if they are wanted."""

    def __init__(self, trace, out, reports=True, **options):
        def keep(_, ledger):
            self.ledger = ledger

        replaced = {"write_tables": keep, "write_ledger_file": keep, "publish_analysis": move_files}
        if not reports:
            replaced["write_reports"] = lambda analysis, built, _: write_json(built / "analysis.json", analysis)
        with patch.multiple(standalone, **replaced):
            self.out, self.analysis = out, gpuledger.analyze(trace, out, **options)

    def store(self):
        """Completes the folder, as `gpuledger analyze` would have left it."""
        with scratch_folder(self.out) as built:
            move_files(self.out, built)
            standalone.write_ledger_file(built / "ledger.parquet", self.ledger)
            standalone.write_tables(built / "tables", self.ledger)
            standalone.publish_analysis(built, self.out)


def move_files(source, destination):
    for file in [file for file in source.iterdir() if file.is_file()]:
        file.replace(destination / file.name)
