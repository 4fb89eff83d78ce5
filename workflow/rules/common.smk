import sys

from gpuledger.errors import InputError
from gpuledger.pipeline import index as results_index
from gpuledger.pipeline import resources as scheduler
from gpuledger.pipeline.capturing import job_argument
from gpuledger.pipeline.plan import load_plan
from gpuledger.pipeline.targets import package_digest
from gpuledger.wording import printable

# Says what the rules need. Jobs run in the environment that started Snakemake, so create and activate it yourself.
CONDA_ENV = "../../environment.yml"
SCRIPTS = workflow.current_basedir.join("../scripts")

# A capture takes the whole host and every other job a part, so on a workstation captures run alone.
# The scope is local, so on a cluster they run side by side. Unlike a profile's limits, this survives --resources.
WHOLE_HOST = 100
workflow.register_resource("host", WHOLE_HOST)


resource_scopes:
    host="local",


wildcard_constraints:
    workload=r"(?!comparisons/)[\w.-]+",
    comparison=r"[\w.-]+",
    device=r"[\w.-]+",
    run=r"\d+|stacks",
    number=r"\d+",
    key=r"[0-9a-f]+",


# As a module, the config is the parent's choice even if the parent was given a --configfile.
CONFIG_FILES = [] if workflow.modifier.skip_configfile else list(map(str, workflow.overwrite_configfiles or []))


def read_plan():
    try:
        # Each cluster job parses this file again, and need not look at the other targets' files.
        return load_plan(CONFIG_FILES, config, workflow.config_settings.config, check=not workflow.remote_exec)
    except InputError as error:
        print("\n".join(map(printable, f"error: {error}".split("\n"))), file=sys.stderr)
        sys.exit(2)


PLAN = read_plan()


def is_scheduled():
    """Whether captures go to a scheduler. In a dry run Snakemake hides the executor, so ask the command line."""
    names_executor = any(word.startswith(("--executor", "--profile")) or word == "-e" for word in sys.argv)
    return workflow.non_local_exec or workflow.remote_exec or (workflow.dryrun and names_executor)


def target_of(wildcards):
    return PLAN.target(wildcards.workload, wildcards.device)


def pairing_of(wildcards):
    return PLAN.pairings[f"{wildcards.comparison}/{wildcards.device}"]


def untracked(function):
    """A param whose change reruns nothing: Snakemake ignores those whose function takes `resources`."""
    return lambda wildcards, resources: function(wildcards)


def gpu_job_params(script):
    """Moving the installation, or editing a setting that the capture key leaves out, must not spend GPU time."""
    return {
        "python": untracked(lambda wildcards: sys.executable),
        "script": untracked(lambda wildcards: SCRIPTS.join(script).get_path_or_uri(secret_free=True)),
        "job": untracked(lambda wildcards: job_argument(target_of(wildcards), is_scheduled())),
    }


def capture_seconds(wildcards):
    workload = target_of(wildcards).workload
    return workload.timeout * (1 + workload.unprofiled)


def metrics_seconds(wildcards):
    return target_of(wildcards).workload.metrics[int(wildcards.number) - 1].timeout


def resource_functions(resources_of):
    names = {*scheduler.SLURM_NAMES, *(name for device in PLAN.config.devices for name in device.resources)}

    def lookup(name):
        # None leaves a resource out, but Snakemake insists on a number for sizes.
        return lambda wildcards: resources_of(wildcards).get(name, 0 if name.endswith(("_mb", "_mib")) else None)

    return {name: lookup(name) for name in sorted(names)}


def gpu_resources(seconds):
    return resource_functions(lambda wildcards: scheduler.capture_resources(target_of(wildcards), seconds(wildcards)))


def export_resources():
    return resource_functions(lambda wildcards: scheduler.export_resources(target_of(wildcards)))


def manifest_of(wildcards):
    return str(target_of(wildcards).manifest(wildcards.run))


def exported_run(wildcards):
    return str(target_of(wildcards).exported(wildcards.run))


def attributed_runs(wildcards):
    target = target_of(wildcards)
    return [str(target.figures(run)) for run in target.runs]


def metric_files(wildcards):
    return [str(file) for file in target_of(wildcards).metric_files]


def manifests(wildcards):
    target = target_of(wildcards)
    return [str(target.manifest(run)) for run in target.runs if target.is_captured]


def rendered_sides(wildcards):
    pairing = pairing_of(wildcards)
    return [
        str(side.folder / name)
        for side in (pairing.before, pairing.after)
        for name in ("analysis.json", "raw/rendered")
    ]


def goals(wildcards):
    return PLAN.goals(is_scheduled())


def not_run(wildcards=None):
    return PLAN.not_run(is_scheduled())


onstart:
    results_index.write_index(PLAN, not_run())
    for name, reason in not_run().items():
        logger.warning(f"Not run: {name}: {reason}.")


onsuccess:
    results_index.write_index(PLAN, not_run())


onerror:
    results_index.after_failure(PLAN, not_run())
