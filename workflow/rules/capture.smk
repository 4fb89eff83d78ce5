# Snakemake captures again if the text of one of these commands changes, so an upgrade must leave them as they are.


rule capture:
    output:
        manifest=RUN.manifest("{key}"),
    log:
        RUN.log("capture", "{key}"),
    priority: lambda wildcards: SESSION.plan.capture_order(SESSION.run(wildcards))
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(capture_seconds),
        host=WHOLE_HOST,
    params:
        **SESSION.job("capture"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.manifest:q} {log:q}"


# Only for a comparison whose verdict fewer traced calls could explain.
rule time_unprofiled:
    input:
        manifest_of,
    output:
        receipt=RUN.built("unprofiled", "{key}") / RECEIPT,
    log:
        RUN.log("unprofiled", "{key}"),
    priority: lambda wildcards: SESSION.plan.capture_order(SESSION.run(wildcards))
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(unprofiled_seconds),
        host=WHOLE_HOST,
    params:
        **SESSION.job("unprofiled"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.receipt:q} {log:q}"


rule metrics:
    output:
        metrics=TARGET.metrics("{number}", "{key}"),
    log:
        TARGET.log("metrics", "{number}", "{key}"),
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(metrics_seconds),
        host=WHOLE_HOST,
    params:
        **SESSION.job("metrics"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {output.metrics:q} {log:q}"
