"""The `gpuledger` command."""

from gpuledger.cli.commands import main

__all__ = ["main"]
