rule export:
    input:
        manifest_of,
    output:
        receipt=RUN.built("export", "{key}") / RECEIPT,
    log:
        RUN.log("export", "{key}"),
    wildcard_constraints:
        device=CAPTURED,
    conda:
        CONDA_ENV
    resources:
        **export_resources(),
        host=1,
    params:
        **SESSION.job("export"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


rule export_existing:
    output:
        receipt=RUN.built("export", "{key}") / RECEIPT,
    log:
        RUN.log("export", "{key}"),
    wildcard_constraints:
        device=EXISTING,
        run=WHOLE_RUN,
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **SESSION.job("export"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


rule export_existing_rank:
    output:
        receipt=RUN.built("export", "{key}") / RECEIPT,
    log:
        RUN.log("export", "{key}"),
    wildcard_constraints:
        device=EXISTING,
        run=ONE_RANK,
    conda:
        CONDA_ENV
    resources:
        **export_resources(),
        host=1,
    params:
        **SESSION.job("export"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


# No report waits for these two.
rule export_events:
    input:
        export_of,
    output:
        receipt=RUN.event_csvs / RECEIPT,
    log:
        RUN.log("events"),
    wildcard_constraints:
        device=CAPTURED,
    priority: -1
    conda:
        CONDA_ENV
    resources:
        **export_resources(),
        host=1,
    params:
        **SESSION.job("events"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


rule export_existing_events:
    input:
        export_of,
    output:
        receipt=RUN.event_csvs / RECEIPT,
    log:
        RUN.log("events"),
    wildcard_constraints:
        device=EXISTING,
    priority: -1
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **SESSION.job("events"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"
