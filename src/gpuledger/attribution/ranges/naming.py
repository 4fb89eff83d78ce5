"""From recorded range names to the names that scopes go by."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.columns.grouping import factorize
from gpuledger.columns.table import Column
from gpuledger.common.privacy import public_name
from gpuledger.config.analysis import Scopes

HIDDEN = -1
_COUNTERS = r", (?:(?:seq|op_id) = -?\d+|(?:sizes|input_op_ids) = [\[\]()\d, -]*[\])])"


@dataclass(frozen=True)
class Naming:
    name: Column  # for each range, an index into `names`, or HIDDEN
    is_iteration: Column
    iteration_family: Column  # for each range that is an iteration, a position in `iteration_families`
    iteration_families: list[str]  # their names, with N for each number
    names: list[str]  # sorted
    recorded: list[str]  # distinct, without counters; for suggestions

    @property
    def are_iterations_alike(self) -> bool:
        return len(self.iteration_families) == 1


class DistinctNames(NamedTuple):
    codes: Column  # for each range, a position in `texts`
    texts: list[str]


def name_ranges(recorded: pa.ChunkedArray, index: Column, plain: DistinctNames, settings: Scopes) -> Naming:
    """`plain` are the names without their counters."""
    codes, texts = distinct_names(recorded, index, drop_counters=False) if settings.raw_names else plain
    is_iteration = _matches([settings.iteration] if settings.iteration else [], texts)
    range_is_iteration = is_iteration[codes]
    if settings.iteration and not is_iteration.any():
        # The pattern may be written for the other form of the names: with their counters, or without.
        other_codes, other_texts = plain if settings.raw_names else distinct_names(recorded, index, drop_counters=False)
        range_is_iteration = _matches([settings.iteration], other_texts)[other_codes]
        is_iteration[codes[range_is_iteration]] = True

    public = list(map(public_name, texts))
    shown = public if settings.raw_names else _renamed(texts, public, settings)
    if settings.iteration and not is_iteration.any():
        is_iteration = _matches([settings.iteration], shown)  # or for the names that `rename` gives
        range_is_iteration = is_iteration[codes]
    families, family = np.unique(
        [re.sub(r"\d+", "N", shown[row]) for row in np.flatnonzero(is_iteration)], return_inverse=True
    )
    family_of_text = np.zeros(len(texts), np.int32)
    family_of_text[is_iteration] = family
    if not settings.raw_names:
        _share_one_name(shown, texts, np.flatnonzero(is_iteration), settings)
    hidden = _matches(settings.hide, texts) | _matches(settings.hide, shown)
    if settings.select:
        hidden |= ~(_matches(settings.select, texts) | _matches(settings.select, shown))
    names = sorted(set(shown))
    position = {name: place for place, name in enumerate(names)}
    name = np.where(hidden & ~is_iteration, HIDDEN, np.array([position[text] for text in shown], np.int32))
    iteration_family = family_of_text[codes] if len(families) > 1 else np.broadcast_to(np.int32(0), len(codes))
    return Naming(name[codes], range_is_iteration, iteration_family, families.tolist(), names, sorted(public))


def distinct_names(recorded: pa.ChunkedArray, index: Column, drop_counters: bool) -> DistinctNames:
    # A chunk at a time, so that there is never a second copy of all the names.
    chunks = list(map(_without_counters if drop_counters else pc.dictionary_encode, recorded.chunks))
    encoded = pa.chunked_array(chunks, pa.dictionary(pa.int32(), recorded.type)).combine_chunks()
    # Marks and domains have names too, which are not ranges'.
    is_used, code = np.zeros(len(encoded.dictionary), bool), encoded.indices.to_numpy()
    is_used[code[index]] = True
    renumbered = (np.cumsum(is_used, dtype=np.int32) - 1)[code]
    return DistinctNames(renumbered[index], encoded.dictionary.filter(is_used).to_pylist())


def _without_counters(names: pa.Array) -> pa.DictionaryArray:
    """The pattern is slow, and a counter makes each name distinct. So a final counter's digits are cut off first."""
    trimmed = pc.ascii_rtrim(names, "0123456789")
    stems = trimmed.dictionary_encode()
    is_counter = pc.match_substring_regex(stems.dictionary, r", (seq|op_id) = -?$").take(stems.indices)
    is_counter = pc.and_(is_counter, pc.less(pc.binary_length(trimmed), pc.binary_length(names)))
    others = names.filter(pc.invert(is_counter)).dictionary_encode()
    zero, nothing = (pa.scalar(text, names.type) for text in ("0", ""))
    texts = pa.concat_arrays([pc.binary_join_element_wise(stems.dictionary, zero, nothing), others.dictionary])
    codes = stems.indices.to_numpy().copy()
    codes[~is_counter.to_numpy(zero_copy_only=False)] = len(stems.dictionary) + others.indices.to_numpy()
    used, rows = factorize(codes)
    return pc.replace_substring_regex(texts.take(rows), _COUNTERS, "").dictionary_encode().take(used)


def _matches(patterns: list[str], texts: list[str]) -> Column:
    found = np.zeros(len(texts), bool)
    for pattern in map(re.compile, patterns):
        found |= np.fromiter((pattern.fullmatch(text) is not None for text in texts), bool, len(texts))
    return found


def _renamed(texts: list[str], public: list[str], settings: Scopes) -> list[str]:
    rules = [(re.compile(pattern), replacement) for pattern, replacement in settings.rename.items()]

    def renamed(text: str, otherwise: str) -> str:
        for pattern, replacement in rules:
            if match := pattern.fullmatch(text):
                return public_name(match.expand(replacement))
        return otherwise

    return list(map(renamed, texts, public))


def _share_one_name(shown: list[str], texts: list[str], rows: Column, settings: Scopes) -> None:
    """Gives it to the iterations, which are at `rows`."""
    # A lone `Batch 0` is folded too, so that its scopes match those of a longer run.
    folded = {
        re.sub(r"\d+", "N", shown[row]) if shown[row] == texts[row] != settings.iteration else shown[row]
        for row in rows
    }
    shared = folded.pop() if len(folded) == 1 else "iteration"
    for row in rows:
        shown[row] = shared
