"""Where the workflow and the CUDA targets are: inside an installed wheel, or at the top of a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SNAKEFILE = BUNDLED / "Snakefile"
CUDA_TARGETS = BUNDLED / "cuda_targets"
TEMPLATES = PACKAGE / "report" / "templates"
