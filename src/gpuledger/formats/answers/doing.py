"""The answers of the commands that run or write something, and of any command that fails."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.comparison import GateResult, Verdict


class Versioned(TypedDict):
    answer_version: Literal[1]


class Error(Versioned):
    """The command could not do its work. `run`, `profile`, `history` and `bisect` add what they did get done."""

    error: str
    exit_status: int


class Outcome(TypedDict):
    """Of one target or comparison."""

    name: str
    kind: Literal["target", "comparison"]
    state: Literal["done", "checks failed", "failed", "not run", "missing"]
    folder: NotRequired[str]  # for `show`
    headline: NotRequired[str]
    synthetic: NotRequired[bool]
    warnings: NotRequired[list[ResultWarning]]
    verdict: NotRequired[Verdict]
    gates: NotRequired[list[GateResult]]
    failed_checks: NotRequired[list[str]]
    reason: NotRequired[str]  # why there is no result
    log: NotRequired[str]
    workload_failed: NotRequired[bool]  # or else the fault is the machine's, or gpuledger's


class Ran(Versioned):
    """Of `run` and `profile`. `headline`, `verdict` and `gates` are those of the first result."""

    exit_status: int
    results: list[Outcome]
    headline: NotRequired[str]
    verdict: NotRequired[Verdict]
    gates: NotRequired[list[GateResult]]
    error: NotRequired[str]


class Examined(TypedDict):
    subject: str
    state: Literal["ok", "MISSING", "FAIL"]
    detail: str
    remedy: str


class Doctored(Versioned):
    passed: bool
    checks: list[Examined]


class Validated(Versioned):
    passed: bool
    report: str


class Wrote(Versioned):
    wrote: list[str]
    kept: list[str]


class Viewed(Versioned):
    page: str
    notes: list[str]


class Located(Versioned):
    snakefile: str
