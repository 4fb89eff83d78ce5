# Stage 4: write the reports under raw/, and publish them.
#
# A publishing job fails if a check or a gate did, so whatever takes its outputs gets them checked. The failing report
# is published when the pipeline ends. `update` keeps Snakemake from deleting a committed file.


rule render:
    input:
        runs=runs_of_target,
        measurements=measurements_of_target,
    output:
        report=TARGET.built("render", "{key}") / REPORT,  # with analysis.json, summary.md and the charts beside it
    log:
        TARGET.log("render", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/render.py --plan {params.plan} --target {params.target} --log {log}"


# What `gpuledger history` and `gpuledger bisect` ask for. They keep a small record, and publish no report.
rule revisions:
    input:
        GOALS.reports_of_revisions,


rule publish:
    input:
        report=GOALS.rendered,
    output:
        analysis=update(str(TARGET.path / ANALYSIS)),
        report=report(
            update(str(TARGET.path / REPORT)), category="{workload}", labels={"device": "{device}{variant}{commit}"}
        ),
        checked=TARGET.checked,
    log:
        TARGET.log("publish"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/publish.py --plan {params.plan} --target {params.target} --log {log}"


# Publishing writes these too, but which of them it writes depends on the result. This gives a user's rule one, checked.
rule published_file:
    input:
        checked=TARGET.checked,
    output:
        update(str(TARGET.path / "{file}")),
    log:
        TARGET.log("published", "{file}"),
    wildcard_constraints:
        workload=one_of(SESSION.config.workloads),
        file=OTHER_PUBLISHED,
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    shell:
        "ls {output} > {log}"


rule index:
    input:
        checked=GOALS.checked_results,
    output:
        page=report(update(str(RESULTS / INDEX)), category="Index", labels={"page": "README"}),
    log:
        TOP.log("index"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **JOB,
    shell:
        "{params.python:q} {params.scripts:q}/index.py --plan {params.plan} --log {log}"
