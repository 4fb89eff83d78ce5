"""Nsight packs a thread into one number: 16 bits for the machine, 24 for the pid, 24 for the tid.

A process has the same form, with a tid of 0.
"""

from gpuledger.trace.building import ProcessKey, ThreadKey

ID_BITS = 24
_ID_MASK = (1 << ID_BITS) - 1


def host_of(packed: int) -> int:
    return packed >> 2 * ID_BITS


def process_of(packed: int) -> ProcessKey:
    return ProcessKey(host_of(packed), packed >> ID_BITS & _ID_MASK)


def thread_of(packed: int) -> ThreadKey:
    return ThreadKey(process_of(packed), packed & _ID_MASK)
