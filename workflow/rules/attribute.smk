# Stage 3: book every kernel and transfer to its scope, and work out the figures and findings.


rule attribute:
    input:
        trace=export_of_run,
    output:
        operations=RUN.built("attribute", "{key}") / OPERATIONS,  # with the other tables beside it
    log:
        RUN.log("attribute", "{key}"),
    wildcard_constraints:
        run=WHOLE_RUN,
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/attribute.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


# A run can have hundreds of ranks, so theirs go to the cluster if there is one.
use rule attribute as attribute_rank with:
    wildcard_constraints:
        run=ONE_RANK,
    localrule: False
    resources:
        **trace_resources("attribute"),
        host=1,


rule analyse:
    input:
        tables=tables_of_run,
    output:
        analysis=RUN.built("analyse", "{key}") / ANALYSIS,
    log:
        RUN.log("analyse", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/analyse.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"
