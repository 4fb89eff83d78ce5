"""All that gpuledger uses of Snakemake beyond its documented interface. It is why the version is pinned below 10."""

import io
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import redirect_stderr
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuledger.common.errors import InputError


class Snakemake:
    """Wraps the `workflow` object of a Snakefile."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        # As a module, the config is the parent's choice even if the parent was given a --configfile.
        is_module = workflow.modifier.skip_configfile
        self.config_files = [] if is_module else [str(file) for file in workflow.overwrite_configfiles or []]
        self.parents_config_files = [str(file) for file in workflow.configfiles] if is_module else []
        self.config_overrides = dict(workflow.config_settings.config)

    def limit_resource(self, name: str, total: int) -> None:
        """As `--resources NAME=TOTAL`. A profile's limit would vanish as soon as the user passed --resources."""
        self._workflow.register_resource(name, total)

    @property
    def is_main_process(self) -> bool:
        """False on a cluster node, where Snakemake reads the Snakefile again for one job."""
        return bool(self._workflow.is_main_process)

    @cached_property
    def default_resources(self) -> dict[str, Callable[..., Any]]:
        """The user's --default-resources, as functions. A rule that names a resource would otherwise lose them."""
        from snakemake.resources import Resources

        def function(resource: Any) -> Callable[..., Any]:
            return lambda wildcards, **facts: resource.evaluate(wildcards, **facts).value

        given, built_in = self._workflow.resource_settings.default_resources or {}, Resources.DEFAULTS["full"]
        return {name: function(value) for name, value in given.items() if value.raw != built_in.get(name)}

    # The rest is known only once the Snakefile has been read, and the rules' input functions are being called.

    @property
    def is_scheduled(self) -> bool:
        """Whether captures go to a scheduler. In a dry run Snakemake hides the executor, so ask the command line."""
        workflow = self._workflow
        names_executor = any(word.startswith(("--executor", "--profile")) or word == "-e" for word in sys.argv)
        return bool(workflow.non_local_exec or workflow.remote_exec or (workflow.dryrun and names_executor))

    @property
    def will_run_jobs(self) -> bool:
        """False for a dry run, and for --summary, --report and their like."""
        workflow = self._workflow
        return self.is_main_process and workflow.executor_plugin is not None and not (workflow.dryrun or workflow.touch)

    def force(self, outputs: Iterable[Path]) -> None:
        """Makes their jobs run, as --forcerun does, but only if something needs these outputs."""
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def files_made_from(self, sources: Collection[str]) -> list[Path]:
        """The outputs, logs and benchmarks of the jobs that depend on these files, at any distance."""
        dag = self._workflow.dag
        jobs = dag.bfs(dag.depending, *(job for job in dag.jobs if any(file in sources for file in job.output)))
        return [Path(file) for job in jobs for file in (*job.output, *job.log, job.benchmark) if file]

    def forget_other_commands(self, outputs: Iterable[Path]) -> None:
        """Snakemake would make an output again because an upgrade has reworded its rule's command.

        `--rerun-triggers` would serve, but a module cannot set it.
        """
        from snakemake.io import IOFile

        persistence, commands = self._workflow.persistence, {rule.shellcmd for rule in self._workflow.rules}
        for file in (IOFile(str(path)) for path in outputs):
            if (recorded := persistence.code(file)) and recorded not in commands:
                persistence.cleanup_metadata(file)


def untracked(value: object) -> Callable[[Any, Any], str]:
    """A param whose change reruns nothing. Snakemake does not track one whose function takes `resources`."""
    return lambda wildcards, resources: str(value)


def run_snakemake(
    arguments: list[str], choose_targets: Callable[[list[str]], list[str]], check_config_file: Callable[[Path], None]
) -> bool:
    """`snakemake ARGUMENTS` in this process. Only its own parser can tell a target from an option's value."""
    from snakemake.cli import args_to_api
    from snakemake.exceptions import print_exception

    try:
        parser, parsed = _parse(arguments)
        for file in parsed.configfile or ():
            check_config_file(Path(file))
        parsed.targets = choose_targets(list(parsed.targets or []))
        return bool(args_to_api(parsed, parser))
    except InputError:
        raise
    except Exception as error:
        print_exception(error)
        return False
    finally:
        # Its scheduler leaves timers running, for which Python would wait a second before it exits.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()


def _parse(arguments: list[str]) -> tuple[Any, Any]:
    """For a mistake Snakemake prints a hundred lines of usage, or a traceback."""
    from snakemake.cli import parse_args, parse_config

    said, remedy = io.StringIO(), "`snakemake --help` lists the options."
    try:
        with redirect_stderr(said):
            parser, parsed = parse_args(arguments)
        parse_config(parsed.config)
    except SystemExit as stop:
        if not stop.code:  # --help and --version
            raise
        raise InputError(f"{said.getvalue().rpartition('error: ')[2].strip()}. {remedy}") from None
    except ValueError as error:
        raise InputError(f"{error} {remedy}") from None
    sys.stderr.write(said.getvalue())
    return parser, parsed
