"""`gpuledger run` tells its own lines from Snakemake's, with which they share a pipe."""

from gpuledger.commands.run import _follow
from gpuledger.common.messages import Mark


def test_a_message_that_lands_in_the_middle_of_snakemakes_line_is_shown(capsys):
    lines = [f"Finished jobid: 3{Mark.MESSAGE}Moved report.md\n", "\n", f"Done{Mark.RESULT}a/local: fine\n", "\n"]
    heard = _follow(lines, shows_all=False)
    assert (capsys.readouterr().err, heard.results, heard.unexplained) == ("Moved report.md\n", ["a/local: fine\n"], [])
