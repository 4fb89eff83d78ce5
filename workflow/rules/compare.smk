rule compare:
    input:
        rendered_sides,
    output:
        comparison="results/comparisons/{comparison}/{device}/comparison.json",
        report=report(
            "results/comparisons/{comparison}/{device}/comparison.md",
            category="Comparisons",
            labels={"name": "{comparison}", "device": "{device}"},
        ),
        stamp="results/comparisons/{comparison}/{device}/raw/compared",
    log:
        "results/comparisons/{comparison}/{device}/raw/compare.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        pairing=untracked(pairing_of),
        fingerprint=lambda wildcards: pairing_of(wildcards).fingerprint,
    script:
        "../scripts/compare.py"


rule gate:
    input:
        "results/comparisons/{comparison}/{device}/comparison.json",
        "results/comparisons/{comparison}/{device}/comparison.md",
        "results/comparisons/{comparison}/{device}/raw/compared",
    output:
        stamp="results/comparisons/{comparison}/{device}/raw/checked",
    log:
        "results/comparisons/{comparison}/{device}/raw/gate.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        pairing=untracked(pairing_of),
    script:
        "../scripts/gate.py"
