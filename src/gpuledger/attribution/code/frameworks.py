"""Tells the user's own Python files from those of frameworks. A trace gives paths from the import path's entries."""

import re
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

# These run a model, and do not define one. Libraries of models, such as transformers, hold the lines that people want.
_FRAMEWORKS = {
    *("torch", "functorch", "triton", "numpy", "cupy", "pandas", "PIL", "einops", "tqdm", "nvtx", "sympy"),
    *("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities", "accelerate", "deepspeed", "apex"),
    *(
        "ray",
        "hydra",
        "click",
        "typer",
        "fire",
        "absl",
        "IPython",
        "ipykernel",
        "tornado",
        "pytest",
        "_pytest",
        "pluggy",
    ),
    *("wandb", "tensorboard", "typing_extensions.py"),
}
# Code with no file, what torch.compile generates, and what a capture injects.
_GENERATED = re.compile(r"^<(?!ipython-input|stdin)|^$|(^|/)(torchinductor_[^/]*/|gpuledger_torch\.py$)")


def is_users_file(file: str, skipped: Sequence[str]) -> bool:
    top = file.partition("/")[0]
    # The user's `code/train.py` is no part of the standard library's `code.py`.
    is_standard = (
        top.removesuffix(".py") in sys.stdlib_module_names and Path(sysconfig.get_path("stdlib"), top).exists()
    )
    is_skipped = any(re.fullmatch(pattern, text) for pattern in skipped for text in (file, top))
    return not (is_standard or is_skipped or top in _FRAMEWORKS or _GENERATED.search(file))
