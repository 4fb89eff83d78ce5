rule attribute:
    input:
        export_of,
    output:
        receipt=RUN.built("attribute", "{key}") / RECEIPT,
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
        **SESSION.job("attribute"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


# A job can have hundreds of ranks, so theirs go to the cluster if there is one.
rule attribute_rank:
    input:
        export_of,
    output:
        receipt=RUN.built("attribute", "{key}") / RECEIPT,
    log:
        RUN.log("attribute", "{key}"),
    wildcard_constraints:
        run=ONE_RANK,
    conda:
        CONDA_ENV
    resources:
        **export_resources(),
        host=1,
    params:
        **SESSION.job("attribute"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


rule analyse:
    input:
        tables_of,
    output:
        receipt=RUN.built("analyse", "{key}") / RECEIPT,
    log:
        RUN.log("analyse", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **SESSION.job("analyse"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


rule render:
    input:
        runs_and_measurements,
    output:
        receipt=TARGET.built("render", "{key}") / RECEIPT,
    log:
        TARGET.log("render", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **SESSION.job("render"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {output.receipt:q} {log:q}"
