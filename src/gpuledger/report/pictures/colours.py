"""The colours of all pictures. They are mid-tones, so that each can be seen on a white page and on a dark one."""

import zlib

TEXT, GRID = "#777e87", "#777e8740"
BLUE, ORANGE, GREEN, PURPLE, GREY = "#2f81d6", "#cf6a10", "#1f9460", "#9566d8", "#6e7781"
CALL, CRITICAL, ITERATION = "#8a6d5a", "#c2255c", "#55639b"
_OF_WORK = {
    "kernel": BLUE,
    "transfer": ORANGE,
    "memset": "#a89060",
    "graph": "#3d7d70",
    "gemm": BLUE,
    "convolution": GREEN,
    "attention": "#d6499a",
    "communication": PURPLE,
    "elementwise": "#b89b00",
    "reduction": "#14a3b0",
    "normalization": "#7c9c1f",
    "softmax": "#e07f7f",
    "pooling": "#5f63e0",
    "layout": "#dc3f3f",
    "indexing": "#b067a8",
    "sort": "#4fae8b",
    "fft": "#a8532f",
    "optimizer": "#c93fd1",
    "other": "#7f9bbd",
}
_FOR_OWN_CATEGORIES = ("#00a67d", "#e0567a", "#5aa0f0", "#c47fe0", "#d9883d", "#58a832", "#9c4f70")


def colour_of(work: str) -> str:
    """`work` is a kind of operation or a kernel's category."""
    return _OF_WORK.get(work) or _FOR_OWN_CATEGORIES[zlib.crc32(work.encode()) % len(_FOR_OWN_CATEGORIES)]


SPLIT_PARTS = {
    "compute_ns": ("compute", BLUE),
    "exposed_transfer_ns": ("exposed transfers", ORANGE),
    "exposed_communication_ns": ("exposed communication, with waits", PURPLE),
    "idle_ns": ("idle", GREY),
}
