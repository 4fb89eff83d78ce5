"""What every report must be: short, fit for a terminal, and with commands that run."""

import re
import shlex
from contextlib import chdir

from markdown_it import MarkdownIt


def assert_readable(file):
    text = file.read_text()
    assert text.count("\n") < 300
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    kinds = {token.type for block in tokens for token in (block, *(block.children or ()))}
    assert not kinds & {"html_block", "html_inline"}
    tables = [token.content for token in tokens if token.info == "text"]
    assert [line for table in tables for line in table.splitlines() if len(line) > 110] == []
    assert sum("└ " in table for table in tables) <= 1, "more than one tree"
    # Only the headline, a picture and a code span may make a line long.
    prose = re.sub(r"(?ms)^```.*?^```+$", "", text).splitlines()
    assert [line for line in prose if len(line) > 110 and not line.startswith(("**", "![")) and "`" not in line] == []


def run_its_commands(file, cli):
    """Runs each command that the report suggests, in its folder. Returns their names."""
    commands = re.findall(r"(?m)^gpuledger ((?:show|query|whatif|view) .*)$", file.read_text())
    with chdir(file.parent):
        for command in commands:
            done = cli(*shlex.split(command))
            assert done.exit_code == 0 and done.stdout, (command, done.output)
    return {command.split()[0] for command in commands}
