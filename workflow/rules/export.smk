# Stage 2: export the report. On a cluster this runs where the nsys that captured is installed.


rule export:
    input:
        capture=capture_of_run,
    output:
        # `update` keeps the old export, which is used again if its report or its nsys has gone.
        sqlite=update(str(RUN.built("export", "{key}") / SQLITE)),
    log:
        RUN.log("export", "{key}"),
    wildcard_constraints:
        device=CAPTURED,
    conda:
        CONDA_ENV
    resources:
        **trace_resources("export"),
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/export.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


use rule export as export_existing with:
    wildcard_constraints:
        device=EXISTING,
        run=WHOLE_RUN,
    localrule: True


use rule export as export_existing_rank with:
    wildcard_constraints:
        device=EXISTING,
        run=ONE_RANK,


# The rest is for `event_csvs: true` and for users' own rules. No report waits for it. It waits for the result's checks.


rule export_csv:
    input:
        sqlite=sqlite_for_csvs,
        checked=TARGET.checked,
    output:
        csvs=[update(str(RUN.event_csvs / f"{name}.csv")) for name in EVENT_REPORTS],
    log:
        RUN.log("export_csv"),
    wildcard_constraints:
        device=CAPTURED,
    priority: -1
    conda:
        CONDA_ENV
    resources:
        **trace_resources("export_csv"),
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/export_csv.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


use rule export_csv as export_existing_csv with:
    wildcard_constraints:
        device=EXISTING,
    localrule: True


# A copy, since `nsys stats` and others open it for writing. It is temporary, so that it cannot outlive its capture.
rule copy_sqlite:
    input:
        sqlite=sqlite_to_copy,
        checked=TARGET.checked,
    output:
        sqlite=temp(RUN.sqlite_copy),
    log:
        RUN.log("copy_sqlite"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        sqlite=lambda wildcards: str(GOALS.sqlite(wildcards)),
    shell:
        "cp -- {params.sqlite:q} {output.sqlite} 2> {log}"
