rule compare:
    input:
        rendered_sides,
    output:
        comparison=PAIRING + "/comparison.json",
        report=report(PAIRING + "/comparison.md", category="Comparisons", labels={"name": "{comparison}", "device": "{device}"}),
        stamp=PAIRING + "/raw/compared",
    log:
        PAIRING + "/raw/compare.log",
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
        PAIRING + "/comparison.json",
        PAIRING + "/comparison.md",
        PAIRING + "/raw/compared",
    output:
        stamp=PAIRING + "/raw/checked",
    log:
        PAIRING + "/raw/gate.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        pairing=untracked(pairing_of),
    script:
        "../scripts/gate.py"
