"""All that gpuledger uses of Snakemake beyond its documented interface. It is why the version is pinned below 10."""

import io
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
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
        self.config_overrides = dict(workflow.config_settings.config)
        self._rules_folder = workflow.current_basedir

    def beside_rules(self, name: str) -> str:
        return str(self._rules_folder.join(name).get_path_or_uri(secret_free=True))

    def limit_resource(self, name: str, total: int) -> None:
        """Unlike a profile's limits, this survives --resources."""
        self._workflow.register_resource(name, total)

    @property
    def is_main_process(self) -> bool:
        """False on a cluster node, where Snakemake reads the Snakefile again for one job."""
        return bool(self._workflow.is_main_process)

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
        """As --forcerun does, but without making them goals."""
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def forget_incomplete(self, outputs: Iterable[Path]) -> None:
        """Takes off the mark that Snakemake leaves on the outputs of a job whose end it did not see."""
        from snakemake.io import IOFile

        persistence = self._workflow.persistence
        keys = {persistence._get_key(file): file for file in (IOFile(str(path)) for path in outputs if path.exists())}
        for key in persistence._filter_incomplete_keys(list(keys)):
            persistence.cleanup_metadata(keys[key])

    def locked_paths(self) -> list[Path]:
        return [Path(name) for _, name in self._workflow.persistence._read_locks()]

    def unlock(self) -> None:
        self._workflow.persistence.cleanup_locks()

    def when_locked_out(self, explain: Callable[[], None]) -> None:
        """Snakemake's own advice is --unlock, which is wrong while the other pipeline lives."""
        from snakemake.exceptions import LockException

        persistence = self._workflow.persistence
        theirs = persistence.lock

        @contextmanager
        def lock() -> Iterator[None]:
            if folder := getattr(persistence, "_lockdir", None):
                Path(folder).mkdir(exist_ok=True)  # whoever removes the last lock removes this too
            try:
                with theirs():
                    yield
            except LockException:
                explain()
                raise

        persistence.lock = lock

    def run_in_threads(self, rule_file: str) -> None:
        """For each `run:` job Snakemake starts itself again, which takes seconds, unless the rule has a command too."""
        for rule in self._workflow.rules:
            if rule.is_run and Path(str(rule.snakefile)) == Path(self.beside_rules(rule_file)):
                rule.shellcmd = ": (done by the pipeline itself)"

    def add_hooks(self, on_start: Callable[[], None], on_end: Callable[[], None]) -> None:
        """Before the Snakefile's own. `onstart` and its kin are ignored in a module, and would replace a user's."""
        for name, ours in (("_onstart", on_start), ("_onsuccess", on_end), ("_onerror", on_end)):
            setattr(self._workflow, name, _both(ours, getattr(self._workflow, name)))


def _both(first: Callable[[], None], second: Callable[[Any], None]) -> Callable[[Any], None]:
    def hook(log: Any) -> None:
        first()
        second(log)

    return hook


def job_failure() -> Exception:
    """What a `run:` job raises once it has explained itself."""
    from snakemake.exceptions import WorkflowError

    failure: Exception = WorkflowError("See gpuledger's error above.")
    return failure


def untracked(function: Callable[[Any], str]) -> Callable[[Any, Any], str]:
    """A param whose change reruns nothing: Snakemake ignores those whose function takes `resources`."""
    return lambda wildcards, resources: function(wildcards)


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
