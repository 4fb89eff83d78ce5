from gpuledger.capture.flags import may_trace_forks
from gpuledger.formats.filenames import ANALYSIS, COMPARISON, COMPARISON_REPORT, INDEX, REPORT
from gpuledger.pipeline import resources as scheduler
from gpuledger.pipeline.paths import RECEIPT, TOP, VARIANTS, Run, comparison_folder, target_folder
from gpuledger.pipeline.session import Session

SESSION = Session(workflow, config)

# Says what the rules need. Jobs run in the environment that started Snakemake, so create and activate it yourself.
CONDA_ENV = "../../environment.yml"

# The paths of any run, target and comparison.
RUN = Run("{workload}", "{device}", "{run}")
TARGET = target_folder("{workload}", "{device}")
COMPARED = comparison_folder("{comparison}", "{device}")

# A capture takes the whole host and every other job a part, so on a workstation captures run alone.
# The scope is local, so on a cluster they run side by side.
WHOLE_HOST = 100
SESSION.snakemake.limit_resource("host", WHOLE_HOST)


resource_scopes:
    host="local",


DEVICE = rf"[\w.-]+(?:/{VARIANTS}/[\w.-]+)?"
WHOLE_RUN, ONE_RANK = r"\d+|stacks", r"(?:\d+|stacks)\.rank\d+"


wildcard_constraints:
    workload=r"(?!comparisons/)[\w.-]+",
    comparison=r"[\w.-]+",
    device=DEVICE,
    run=rf"{WHOLE_RUN}|{ONE_RANK}",
    look=r"\d+t?",
    number=r"\d+",
    key=r"[0-9a-f]+",


# A trace that exists already has no device to go back to.
CAPTURED, EXISTING = f"(?!(imported|synthetic)/){DEVICE}", "imported|synthetic"


def capture_seconds(wildcards):
    workload = SESSION.target(wildcards).workload
    tries = 1 + may_trace_forks(workload)
    return workload.longest_run * (1 + workload.unprofiled) * tries + build_seconds(workload)


def unprofiled_seconds(wildcards):
    workload = SESSION.target(wildcards).workload
    return workload.longest_run + build_seconds(workload)


def metrics_seconds(wildcards):
    workload = SESSION.target(wildcards).workload
    return workload.metrics[int(wildcards.number) - 1].timeout + build_seconds(workload)


def build_seconds(workload):
    return workload.timeout if workload.build else 0


def resource_functions(resources_of):
    names = {name for device in SESSION.config.devices for name in device.resources}
    names |= {*scheduler.SLURM_NAMES, *scheduler.MPI_NAMES}

    def lookup(name):
        # None leaves a resource out, but Snakemake insists on a number for sizes.
        return lambda wildcards: resources_of(wildcards).get(name, 0 if name.endswith(("_mb", "_mib")) else None)

    return {name: lookup(name) for name in sorted(names)}


def gpu_resources(seconds):
    return resource_functions(
        lambda wildcards: scheduler.capture_resources(SESSION.target(wildcards), seconds(wildcards))
    )


def export_resources():
    return resource_functions(lambda wildcards: scheduler.export_resources(SESSION.target(wildcards)))


def manifest_of(wildcards):
    return str(SESSION.target(wildcards).manifest(SESSION.run(wildcards)))


def export_of(wildcards):
    target, run = SESSION.target(wildcards), SESSION.run(wildcards)
    return [str(target.export(run).receipt)] if target.needs_export(run) else []


def tables_of(wildcards):
    target = SESSION.target(wildcards)
    return [str(target.tables(part).receipt) for part in target.parts(SESSION.run(wildcards))]


def runs_and_measurements(wildcards):
    target = SESSION.target(wildcards)
    receipts = [stage(run).receipt for run in target.runs for stage in (target.stored, target.analysis)]
    return [str(file) for file in (*receipts, *target.measurements)]


def built_sides(wildcards):
    job, products = SESSION.result(wildcards).at(wildcards.look), []
    for side in job.sides.values():
        added = [stage(run) for run in job.added_runs(side) for stage in (side.stored, side.analysis)]
        products += [side.reports, *added, *job.timings(side)]
    return [str(product.receipt) for product in products]


def looks(wildcards):
    return SESSION.compared(wildcards, checkpoints.compare)


def published_sides(wildcards):
    return [str(side.result.path / ANALYSIS) for side in SESSION.result(wildcards).sides.values()]
