# These call their scripts through `shell`: with `script`, reinstalling gpuledger would capture everything again.


rule capture:
    output:
        manifest="results/{workload}/{device}/raw/{run}/capture/manifest-{key}.json",
    log:
        "results/{workload}/{device}/raw/logs/capture-{run}-{key}.log",
    priority: lambda wildcards: PLAN.capture_order(target_of(wildcards), wildcards.run)
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(capture_seconds),
        host=WHOLE_HOST,
    params:
        **gpu_job_params("capture.py"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.run} {output.manifest:q} {log:q}"


rule metrics:
    output:
        metrics="results/{workload}/{device}/raw/metrics-{number}/metrics-{key}.json",
    log:
        "results/{workload}/{device}/raw/logs/metrics-{number}-{key}.log",
    conda:
        CONDA_ENV
    resources:
        **gpu_resources(metrics_seconds),
        host=WHOLE_HOST,
    params:
        **gpu_job_params("metrics.py"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {output.metrics:q} {log:q}"
