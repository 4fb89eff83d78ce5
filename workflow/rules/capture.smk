# Stage 1: run the workload. Only these rules need a GPU.


rule capture:
    output:
        manifest=RUN.manifest("{key}"),  # names the profiler's reports, which lie beside it
    log:
        RUN.log("capture", "{key}"),
    priority: capture_order
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(lambda workload, wildcards: scheduler.capture_seconds(workload)),
        host=WHOLE_HOST,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/capture.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


# Only for a comparison whose verdict fewer traced calls could explain.
rule time_unprofiled:
    input:
        manifest=capture_of_run,
    output:
        timing=RUN.built("unprofiled", "{key}") / UNPROFILED,
    log:
        RUN.log("unprofiled", "{key}"),
    priority: capture_order
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(lambda workload, wildcards: workload.longest_run),
        host=WHOLE_HOST,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/time_unprofiled.py --plan {params.plan}"
        " --target {params.target} --run {wildcards.run} --log {log}"


rule metrics:
    output:
        metrics=TARGET.metrics("{request}", "{key}"),
    log:
        TARGET.log("metrics", "{request}", "{key}"),
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(lambda workload, wildcards: workload.metrics[int(wildcards.request) - 1].timeout),
        host=WHOLE_HOST,
    params:
        **TARGET_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/metrics.py --plan {params.plan}"
        " --target {params.target} --request {wildcards.request} --log {log}"
