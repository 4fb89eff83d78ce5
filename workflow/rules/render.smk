rule render:
    input:
        attributed_runs,
        manifests,
        metric_files,
    output:
        analysis="results/{workload}/{device}/analysis.json",
        report=report("results/{workload}/{device}/report.md", category="{workload}", labels={"device": "{device}"}),
        stamp="results/{workload}/{device}/raw/rendered",
    log:
        "results/{workload}/{device}/raw/logs/render.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
        config_files=untracked(lambda wildcards: CONFIG_FILES),
    script:
        "../scripts/render.py"


rule check:
    input:
        "results/{workload}/{device}/analysis.json",
        "results/{workload}/{device}/report.md",
        "results/{workload}/{device}/raw/rendered",
    output:
        stamp="results/{workload}/{device}/raw/checked",
    log:
        "results/{workload}/{device}/raw/logs/check.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
    script:
        "../scripts/check.py"


rule index:
    input:
        goals,
    output:
        index=report("results/README.md", category="Index", labels={"page": "README"}),
        stamp=touch("results/raw/indexed"),
    log:
        "results/raw/index.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        plan=untracked(lambda wildcards: PLAN),
        not_run=not_run,
        gpuledger=package_digest(),
    script:
        "../scripts/index.py"
