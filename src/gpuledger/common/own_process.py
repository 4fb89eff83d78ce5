"""For processes of our own. The Python interface leaves its host's collector and modules alone."""

import atexit
import gc
import sys


def collect_rarely() -> None:
    """Snakemake's imports, or a million scopes, make many objects and no cycles. Searching them takes seconds."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)  # or Python searches them once more as it exits


def do_without_pandas() -> None:
    """Arrow imports pandas at its first array, if it can. That slows a small run, and only `read_*` need pandas."""
    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("gpuledger's own processes do without pandas", name=name)
