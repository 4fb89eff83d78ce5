"""For processes of our own. The Python interface leaves its host's collector alone."""

import atexit
import gc


def collect_rarely() -> None:
    """Snakemake's imports, or a million scopes, make many objects and no cycles. Searching them takes seconds."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)  # or Python searches them once more as it exits
