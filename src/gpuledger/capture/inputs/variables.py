"""The variables that a workload inherits."""

import os
import re
from collections.abc import Mapping

from gpuledger.common.digests import data_digest
from gpuledger.config.model import Workload

# These differ from shell to shell and from job to job, and change nothing that is measured.
VARYING = (
    *("_", "SHLVL", "PWD", "OLDPWD", "PS1", "HOSTNAME", "TMPDIR", "COLUMNS", "LINES", "COLORTERM", "LS_COLORS"),
    *("TERM*", "TMUX*", "STY", "WINDOW*", "DISPLAY", "XAUTHORITY", "XDG_SESSION_*", "DBUS_*", "SSH_*", "GPG_TTY"),
    *("VSCODE_*", "SLURM_*", "PBS_*", "LSB_*", "GITHUB_*", "RUNNER_*", "ACTIONS_*", "CI_*", "PYTEST_CURRENT_TEST"),
    *("GPULEDGER_*", "SNAKEMAKE_*"),
)
_VARYING = re.compile("|".join(VARYING).replace("*", ".*"))


def variable_digests() -> dict[str, str]:
    """A digest of each value in this process's environment, since values can be secrets."""
    names = (name for name in os.environ if not _VARYING.fullmatch(name))
    return {_escaped(name): data_digest(ascii(os.environ[name]))[:16] for name in names}


def inherited_by(workload: Workload, digests: Mapping[str, str]) -> dict[str, str]:
    """The digests of the variables that reach the workload, which are those that its `env` does not set."""
    replaced = set(map(_escaped, workload.env))
    return {name: digest for name, digest in digests.items() if name not in replaced}


def _escaped(name: str) -> str:
    return ascii(name)[1:-1]
