"""Where things are: the bundled files, inside a wheel or at the top of a checkout; and a project's results."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SNAKEFILE = BUNDLED / "Snakefile"
SCRIPTS = BUNDLED / "workflow" / "scripts"
RANK_MODULE = "gpuledger.capture.launchers.rank"  # what a launcher starts in place of each rank
CUDA_TARGETS = BUNDLED / "cuda_targets"
TEMPLATES = PACKAGE / "report" / "templates"
RESULTS, SNAKEMAKE_FOLDER = Path("results"), Path(".snakemake")
# Revisions and the state of builds, while a pipeline runs. A cluster's nodes see it, and git does not.
TREES = SNAKEMAKE_FOLDER / "gpuledger-trees"
