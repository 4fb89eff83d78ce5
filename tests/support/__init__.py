"""Helpers for the tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpuledger.capture.machine.tools import find_tool

ROOT = Path(__file__).resolve().parents[2]
SUPPORT = Path(__file__).resolve().parent
REAL_TRACES = Path(os.environ.get("GPULEDGER_TEST_TRACES", ROOT.parent / "shared" / "traces"))
NSYS, NCU = find_tool("nsys"), find_tool("ncu")
OLD_NSYS = os.environ.get("GPULEDGER_TEST_OLD_NSYS")


def needs(present, reason):
    """Skips without a tool, except in CI, which installs them all and must not pass by skipping."""
    return pytest.mark.skipif(not present and not os.environ.get("GPULEDGER_TEST_ALL_TOOLS"), reason=reason)


needs_nsys = needs(NSYS, "nsys is not installed")
needs_old_nsys = needs(OLD_NSYS, "GPULEDGER_TEST_OLD_NSYS does not name an nsys of 2023")
needs_ncu = needs(NCU, "ncu is not installed")
needs_real_traces = pytest.mark.skipif(not REAL_TRACES.is_dir(), reason=f"the real traces are not at {REAL_TRACES}")


def scope(analysis, *path):
    found = [scope for scope in analysis["scopes"] if scope["path"] == list(path)]
    assert found, f"no scope {path} among {paths(analysis)}"
    return found[0]


def paths(analysis):
    return [tuple(scope["path"]) for scope in analysis["scopes"]]


def codes(notices):
    return [notice["code"] for notice in notices]


def message(analysis, code):
    return next(warning["message"] for warning in analysis["warnings"] if warning["code"] == code)


def run_module(module, *arguments, python=sys.executable, **options):
    """A command in a process of its own, with stderr joined to stdout."""
    # As `python -m`, but Snakemake's imports take a quarter less time when the collector runs rarely.
    start = f"import gc, runpy; gc.set_threshold(200_000); runpy.run_module({module!r}, None, '__main__', True)"
    command = [python, *(["-c", start] if module == "snakemake" else ["-m", module]), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900, **options)


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def finding(analysis, code):
    found = [finding for finding in analysis["findings"] if finding["code"] == code]
    assert found, f"no {code} among {codes(analysis['findings'])}"
    return found[0]


def signatures(analysis):
    return [finding.get("signature") for finding in analysis["findings"]]


def first_finding(analysis):
    """Its signature or else its code, its path, and its gain to within 3%."""
    first = analysis["findings"][0]
    return first.get("signature", first["code"]), first["path"], pytest.approx(first["gain_ns"], rel=0.03)


def plain(markdown):
    """With ordinary spaces where reports keep a number and its unit together."""
    return markdown.replace("\u00a0", " ")


def unwrapped(markdown):
    """`plain`, with each paragraph on one line, and no padding in Markdown tables."""
    parts = re.split(r"(?ms)^(```.*?^```)", plain(markdown))
    line_break = re.compile(r"(?<=[^\n\]])\n(?:> | +|(?=[^\n|#])(?!- |\d+\. ))")
    parts[::2] = (re.sub(r" +(?= \|)|(?<=\| ) +", "", line_break.sub(" ", part)) for part in parts[::2])
    return "".join(parts)


def rows_of(markdown):
    """The rows of a report's tables, each as its cells with a pipe between them."""
    blocks = re.findall(r"(?ms)^```text\n(.*?)^```", markdown)
    return [re.sub("  +", " | ", line.strip()) for block in blocks for line in block.splitlines()]
