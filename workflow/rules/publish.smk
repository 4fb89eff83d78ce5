# `update` keeps Snakemake from deleting a committed file before the job, or after a failure.


rule publish:
    input:
        SESSION.built,
    output:
        analysis=update(str(TARGET.path / ANALYSIS)),
        report=report(update(str(TARGET.path / REPORT)), category="{workload}", labels={"device": "{device}"}),
    log:
        TARGET.log("publish"),
    localrule: True
    resources:
        host=1,
    run:
        SESSION.publish(wildcards, log[0])


rule check:
    input:
        SESSION.published,
    output:
        stamp=TARGET.checked,
    log:
        TARGET.log("check"),
    localrule: True
    resources:
        host=1,
    run:
        SESSION.check(wildcards, log[0])


rule publish_comparison:
    input:
        looks,
        published_sides,
    output:
        comparison=update(str(COMPARED.path / COMPARISON)),
        report=report(
            update(str(COMPARED.path / COMPARISON_REPORT)),
            category="Comparisons",
            labels={"name": "{comparison}", "device": "{device}"},
        ),
    log:
        COMPARED.log("publish"),
    localrule: True
    resources:
        host=1,
    run:
        SESSION.publish(wildcards, log[0])


rule gate:
    input:
        SESSION.published,
    output:
        stamp=COMPARED.checked,
    log:
        COMPARED.log("gate"),
    localrule: True
    resources:
        host=1,
    run:
        SESSION.check(wildcards, log[0])


rule index:
    input:
        SESSION.stamps,
    output:
        page=report(update(str(TOP.path / INDEX)), category="Index", labels={"page": "README"}),
    log:
        TOP.log("index"),
    localrule: True
    resources:
        host=1,
    run:
        SESSION.write_index(log[0])
