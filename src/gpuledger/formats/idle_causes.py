"""Why a GPU was idle: the keys of `Idle`, with the words that every report, answer and page uses for them."""

from typing import NamedTuple


class IdleCause(NamedTuple):
    name: str
    after_a_time: str  # as in "3 ms with nothing launched"
    reason: str = ""  # follows "because"


IDLE_CAUSES = {
    "not_launched_ns": IdleCause(
        "nothing launched", "with nothing launched", "the host had not launched the next work yet"
    ),
    "after_sync_ns": IdleCause("after a sync", "after a sync", "the host had launched nothing since its last sync"),
    "queued_ns": IdleCause("work queued", "with work queued", "the next work was queued already"),
    "unknown_ns": IdleCause("cause unknown", "of unknown cause"),
}
