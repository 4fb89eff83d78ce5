import re
import sys

from gpuledger.capture.profilers.nsys_export import EVENT_REPORTS
from gpuledger.common.locations import RESULTS, SCRIPTS
from gpuledger.formats.filenames import ANALYSIS, CHARTS, COMPARISON, COMPARISON_REPORT, INDEX, LEDGER, PERFETTO
from gpuledger.formats.filenames import REPORT, RUNS, SQLITE, SUMMARY
from gpuledger.pipeline.engine import resources as scheduler
from gpuledger.pipeline.engine.goals import Goals
from gpuledger.pipeline.engine.session import PLAN_VARIABLE, Session
from gpuledger.pipeline.engine.snakemake_internals import untracked
from gpuledger.pipeline.plan.paths import COMPARISONS, DESCRIBED, OPERATIONS, SURVEY, TOP, UNPROFILED, ResultFolder, Run

SESSION = Session(workflow, config)
GOALS = Goals(SESSION)


envvars:
    PLAN_VARIABLE,


# Says what the rules need. Jobs run in the environment that started Snakemake, so create and activate it yourself.
CONDA_ENV = "../../environment.yml"

# The paths of any run, target and comparison. `variant` and `commit` are empty, or hold their separator too:
#
#     train/a100                                        the working tree, as the config gives it
#     train/a100 /variants/batch-8                      one variant of a sweep
#     train/a100                   /variants/at.COMMIT  a revision
#     train/a100 /variants/batch-8 _at.COMMIT           both
RUN = Run("{workload}", "{device}{variant}{commit}", "{run}")
TARGET = RUN.result
COMPARED = ResultFolder(COMPARISONS / "{comparison}/{device}{variant}")
WHOLE_RUN, ONE_RANK, AT_COMMIT = r"\d+|stacks", r"(?:\d+|stacks)\.rank\d+", r"at\.[0-9a-f]{12}"
OTHER_PUBLISHED = rf"(?:{RUNS}/\d+/)?(?:{'|'.join([SUMMARY, LEDGER, PERFETTO, *CHARTS])})"
OTHER_PUBLISHED += rf"|{RUNS}/\d+/(?:{ANALYSIS}|{REPORT})"
# An imported or synthetic trace has no device to go back to.
CAPTURED, EXISTING = r"(?!(?:imported|synthetic)/)[\w.-]+", "imported|synthetic"


wildcard_constraints:
    workload=r"(?!comparisons/)[\w.-]+",
    comparison=r"[\w.-]+",
    device=r"[\w.-]+",
    variant=rf"(?:/variants/(?!{AT_COMMIT}(?:/|$))[\w.-]+?)?",
    commit=rf"(?:(?:/variants/|_){AT_COMMIT})?",
    run=rf"{WHOLE_RUN}|{ONE_RANK}",
    look=r"\d+t?",
    request=r"\d+",
    key=r"[0-9a-f]+",


# What every command is made of. The rules use `shell` and untracked params, because Snakemake reruns a `script` that
# has moved or has a new file time. A reinstall would then spend GPU time again.
JOB = {"python": untracked(sys.executable), "scripts": untracked(SCRIPTS), "plan": untracked(SESSION.plan_file)}
TARGET_JOB = JOB | {"target": lambda wildcards: GOALS.target(wildcards).name}
COMPARISON_JOB = JOB | {"comparison": lambda wildcards: GOALS.comparison(wildcards).name}

# A capture takes the whole host and every other job a part, so on a workstation captures run alone.
# The scope is local, so on a cluster they run side by side.
WHOLE_HOST = 100
SESSION.snakemake.limit_resource("host", WHOLE_HOST)


resource_scopes:
    host="local",


def one_of(sections):
    """A constraint to the config's own names. A user's other files under results/ then stay plain files."""
    return "|".join(re.escape(section.name) for section in sections) or "(?!)"


def gpu_resources(seconds_of):
    """For a job that runs the workload. `seconds_of` gives its longest time, from the workload and the wildcards."""

    def needed(wildcards):
        target = GOALS.target(wildcards)
        return scheduler.capture_resources(target, seconds_of(target.workload, wildcards))

    return scheduler.as_functions(SESSION, needed, lambda wildcards: scheduler.fit_for_capture(GOALS.target(wildcards)))


def trace_resources(stage):
    """For a job that reads a trace. Its memory follows the trace's size."""
    return scheduler.as_functions(
        SESSION,
        lambda wildcards: scheduler.trace_resources(GOALS.target(wildcards), GOALS.run(wildcards), stage),
        lambda wildcards: scheduler.fit_for_trace(GOALS.target(wildcards), GOALS.run(wildcards), stage),
    )


def capture_order(wildcards):
    return SESSION.plan.capture_order(GOALS.run(wildcards))


def imported_files(target, run):
    """Only for the reader, since their digests are in the keys. Snakemake would take braces for a wildcard."""
    return [ancient(str(file.path)) for file in target.imported_for(run) if "{" not in str(file.path)]


def capture_of_run(wildcards):
    target, run = GOALS.target(wildcards), GOALS.run(wildcards)
    return [target.manifest(run)] if target.is_captured else imported_files(target, run)


def export_of_run(wildcards):
    target, run = GOALS.target(wildcards), GOALS.run(wildcards)
    if target.needs_export(run):
        return [target.export(run).output]
    return list(target.manifests_behind(run)) or imported_files(target, run)


def sqlite_to_copy(wildcards):
    GOALS.renew_sqlite_copy(wildcards)
    return export_of_run(wildcards)


def sqlite_for_csvs(wildcards):
    GOALS.renew_csvs(wildcards)
    return export_of_run(wildcards)


def tables_of_run(wildcards):
    target = GOALS.target(wildcards)
    return [target.tables(part).output for part in target.parts(GOALS.run(wildcards))]


def survey_of_run(wildcards):
    target = GOALS.target(wildcards)
    return target.survey(target.run(GOALS.run(wildcards).repeat)).output


def ranks_of_run(wildcards):
    target, run = GOALS.target(wildcards), GOALS.run(wildcards)
    shares = [target.survey(run), *map(target.described, target.shares(run))] if target.has_ranks else []
    return [product.output for product in shares]


def tables_and_analyses(target, runs):
    return [product(run).output for run in runs for product in (target.stored, target.analysis)]


def runs_of_target(wildcards):
    target = GOALS.target(wildcards)
    return tables_and_analyses(target, target.analysed_runs)


def measurements_of_target(wildcards):
    return list(GOALS.target(wildcards).measurements)


def reports_of_sides(wildcards):
    return [side.reports.output for side in GOALS.comparison(wildcards).sides.values()]


def added_runs_of_sides(wildcards):
    job, files = GOALS.comparison(wildcards).at(wildcards.look), []
    for side in job.sides.values():
        files += tables_and_analyses(side, job.added_runs(side)) + [timing.output for timing in job.timings(side)]
    return files


def looks_at_comparison(wildcards):
    return GOALS.looks(wildcards, checkpoints.compare)


def checked_sides(wildcards):
    return [side.result.checked for side in GOALS.comparison(wildcards).sides.values()]
