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


# With a report for each rank, a survey of them all comes first. Then each share of the ranks is analysed by itself.
rule survey:
    input:
        tables=tables_of_run,
    output:
        survey=RUN.built("survey", "{key}") / SURVEY,
    log:
        RUN.log("survey", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/survey.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


rule analyse_ranks:
    input:
        survey=survey_of_run,
    output:
        ranks=RUN.built("ranks", "{key}") / DESCRIBED,
    log:
        RUN.log("analyse_ranks", "{key}"),
    conda:
        CONDA_ENV
    resources:
        **trace_resources("analyse"),
        host=1,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/analyse_ranks.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


rule analyse:
    input:
        tables=tables_of_run,
        ranks=ranks_of_run,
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
