"""What a diagnosis hands to the ranking: a cause with its evidence, and a change. It holds no gain."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from gpuledger.diagnosis.advice import signature
from gpuledger.diagnosis.blame import Blame
from gpuledger.formats.analysis import OF_THE_WHOLE_RUN, Difference, Example, HostActivity
from gpuledger.replay.changes import Change


class Insight(IntEnum):
    """How much a cause explains. Of two that are about the same time, the higher one stays."""

    RESOURCE = 0  # the host, the kernels or the copies take long
    PATTERN = 1  # in what way
    WAIT = 2  # why nothing else runs meanwhile
    SYMPTOM = 3  # in which iterations it shows
    MECHANISM = 4  # what exactly is wrong
    ARRANGEMENT = 5  # between streams, GPUs or ranks


class Advice(NamedTuple):
    """The parts of a proposal that depend on what exactly the host does."""

    next_step: str
    cause: str = ""  # for the headline
    subject: str = ""  # for the plan
    insight: Insight = Insight.RESOURCE
    signature: str = ""


@dataclass(kw_only=True)
class Proposal:
    code: str
    path: list[str]
    insight: Insight
    observation: str  # what the trace shows, in sentences
    subject: str  # what to fix, as in "Fix the loader"
    assumption: str  # what the change stands for, as in "If they ran twice as fast"
    change: Change | None  # None only for start-up, which is no part of the steady state
    next_step: str = ""  # by default, its signature's
    signature: str = ""  # a key of advice.yaml
    seen_ns: int  # the time in the evidence
    evidence: dict[str, int]
    thresholds: tuple[str, ...]
    least_gain_ns: int = 0
    is_latent: bool = False  # it bounds nothing yet, but may once other fixes are made
    is_a_fact: bool = False  # it says what bounds the run, and is told even if there is nothing to gain
    blame: Blame = field(default_factory=Blame)
    variant: str = ""  # tells apart two of one code and place
    cause: str = ""
    host: list[HostActivity] | None = None
    differences: list[Difference] | None = None
    example: Example | None = None
    ranks: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.next_step = self.next_step or signature(self.signature).next_step

    @property
    def is_probable(self) -> bool:
        """Whether the trace only suggests its cause."""
        return bool(signature(self.signature).confirm)

    @property
    def identity(self) -> tuple[str, ...]:
        """The same for what several processes or ranks have in common."""
        return self.code, self.variant, *self.path * (self.code not in OF_THE_WHOLE_RUN)


def strongest(alike: Iterable[Proposal]) -> Proposal:
    return max(alike, key=lambda proposal: (not proposal.is_latent, proposal.seen_ns))


def grouped(proposals: Iterable[Proposal]) -> list[list[Proposal]]:
    alike: dict[tuple[str, ...], list[Proposal]] = {}
    for proposal in proposals:
        alike.setdefault(proposal.identity, []).append(proposal)
    return list(alike.values())
