# These call their scripts through `shell`: with `script`, reinstalling gpuledger would capture everything again.


rule capture:
    output:
        manifest=RAW + "/{run}/capture/manifest-{key}.json",
    log:
        RAW + "/logs/capture-{run}-{key}.log",
    priority: lambda wildcards: PLAN.capture_order(target_of(wildcards), wildcards.run)
    conda:
        CONDA_ENV
    resources:
        host=WHOLE_HOST,
        **gpu_resources(capture_seconds),
    params:
        **gpu_job_params("capture.py"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.manifest:q} {log:q}"


rule metrics:
    output:
        metrics=RAW + "/metrics-{number}/metrics-{key}.json",
    log:
        RAW + "/logs/metrics-{number}-{key}.log",
    conda:
        CONDA_ENV
    resources:
        host=WHOLE_HOST,
        **gpu_resources(metrics_seconds),
    params:
        **gpu_job_params("metrics.py"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {output.metrics:q} {log:q}"
