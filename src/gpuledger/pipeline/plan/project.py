"""What all targets of one start of the pipeline share."""

from dataclasses import dataclass
from functools import cached_property

from gpuledger.capture.inputs.places import Lookups
from gpuledger.capture.machine.requirements import Equipment
from gpuledger.common.digests import DigestCache
from gpuledger.config.model import Config
from gpuledger.pipeline.plan.keys import CodeDigests
from gpuledger.pipeline.plan.paths import DIGEST_CACHE


@dataclass(frozen=True)
class Project:
    config: Config
    config_files: tuple[str, ...]  # those given with --configfile
    pipeline_id: str  # tells this start from any other
    started_ns: int
    code: CodeDigests
    variables: dict[str, str]  # digests of the pipeline's environment, to which Snakemake adds for its jobs
    left_out: list[str]  # gpuledger's own files, which are no input of a capture

    # Each process fills these caches for itself.

    @cached_property
    def digests(self) -> DigestCache:
        return DigestCache(DIGEST_CACHE)

    @cached_property
    def lookups(self) -> Lookups:
        return Lookups()

    @cached_property
    def equipment(self) -> Equipment:
        return Equipment()
