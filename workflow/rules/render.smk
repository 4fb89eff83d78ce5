rule render:
    input:
        attributed_runs,
        manifests,
        metric_files,
    output:
        analysis=TARGET + "/analysis.json",
        report=report(TARGET + "/report.md", category="{workload}", labels={"device": "{device}"}),
        stamp=RAW + "/rendered",
    log:
        RAW + "/logs/render.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
    script:
        "../scripts/render.py"


rule check:
    input:
        TARGET + "/analysis.json",
        TARGET + "/report.md",
        RAW + "/rendered",
    output:
        stamp=RAW + "/checked",
    log:
        RAW + "/logs/check.log",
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
