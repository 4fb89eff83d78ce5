"""Finds the scopes and kernels that a user means, or else the nearest names."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpuledger.common.errors import InputError, nearest
from gpuledger.common.formatting import code, counted, dotted
from gpuledger.names.recorded import literal_pattern

Path = Sequence[str]
ANY_END = "*."  # before a name: every scope that ends so, even if one is named just that
MOST_OFFERED = 1_500  # the heaviest scopes, among which the nearest names are sought
_NUMBER = r"(?:\d+|[0-9a-f-]{12,})"


def find_scopes(paths: Sequence[Path], name: str, weight: Callable[[int], float]) -> list[int]:
    """Positions in `paths`. Of several, none lies within another."""
    for fits in _readings(name):
        if found := [index for index, path in enumerate(paths) if fits(path)]:
            chosen = {tuple(paths[index]) for index in found}
            return [at for at in found if not any(tuple(paths[at][:n]) in chosen for n in range(len(paths[at])))]
    if re.fullmatch("[0-9]{1,9}", name) and int(name) < len(paths):
        return [int(name)]
    if not paths:
        raise InputError("This result has no scopes, since its trace has no NVTX ranges. Try --kernel or --iteration.")
    by_weight = sorted(range(len(paths)), key=weight, reverse=True)
    candidates: dict[str, str] = {}
    for path in map(paths.__getitem__, by_weight[:MOST_OFFERED]):
        for text in (path[-1], dotted(path), *path[-1].split()):
            candidates.setdefault(text, dotted(path))
    is_folded = (folded := re.sub(r"\d+", "N", name)) != name and folded in candidates
    hint = f" Iterations share the scope {code(folded)}; --iteration gives one." * is_folded
    raise InputError(f"There is no scope {code(name)}. The nearest are {nearest_of(name, candidates)}.{hint}")


def about_other_scopes(paths: Sequence[Path], name: str, found: list[int]) -> list[str]:
    """Where a whole path was taken, and the name is also the end of others."""
    if ".".join(paths[found[0]]) != name:
        return []
    others = len(set(find_scopes(paths, ANY_END + name, float)) - set(found))
    said = f"Left out: {counted(others, 'other scope')} that {'end' if others > 1 else 'ends'} in this name."
    return [f"{said} --scope {shlex.quote(ANY_END + name)} takes them all."] if others else []


def about_other_kernels(kernels: Sequence[Any], pattern: str, found: list[Any]) -> list[str]:
    """Where a label was taken, and is also a part of other names."""
    others = sum(pattern in kernel["name"] for kernel in kernels) - sum(pattern in kernel["name"] for kernel in found)
    said = f"Left out: {counted(others, 'other kernel')} with this in the name."
    return [f"{said} --kernel {shlex.quote(literal_pattern(pattern) + '.*')} takes them all."] if others else []


def _readings(name: str) -> list[Callable[[Path], object]]:
    """The whole path, or its end; as a JSON list; and with N for numbers, as a finding may have it."""

    def is_end(path: Path, fits: Callable[[str], object]) -> bool:
        return any(fits(".".join(path[first:])) for first in range(max(len(path) - name.count(".") - 1, 0), len(path)))

    readings: list[Callable[[Path], object]] = [
        lambda path: name.endswith(path[-1]) and ".".join(path) == name,
        lambda path: name.endswith(path[-1]) and is_end(path, name.__eq__),
    ]
    with suppress(ValueError, RecursionError):
        if isinstance(names := json.loads(name), list) and names:
            readings += [lambda path: list(path) == names, lambda path: list(path[-len(names) :]) == names]
    if (end := name.removeprefix(ANY_END)) != name:
        readings.append(lambda path: end.endswith(path[-1]) and is_end(path, end.__eq__))
    if "N" in name:
        numbered = re.compile(re.escape(name).replace("N", f"(?:N|{_NUMBER})"))
        readings += [lambda path: numbered.fullmatch(".".join(path)), lambda path: is_end(path, numbered.fullmatch)]
    return readings


def find_kernels(kernels: Sequence[Any], labels: Mapping[str, str], pattern: str) -> list[Any]:
    """The one with this label or name; else those whose name contains `pattern`, as text or a regular expression."""
    exact = [kernel for kernel in kernels if pattern in (labels[kernel["name"]], kernel["name"])]
    found = exact or [kernel for kernel in kernels if pattern in kernel["name"] or pattern in labels[kernel["name"]]]
    problem = ""
    try:
        found = found or [kernel for kernel in kernels if re.search(pattern, kernel["name"], re.IGNORECASE)]
    except (re.error, OverflowError) as error:
        problem = f", and it is no regular expression ({error})"
    if not found:
        names = nearest_of(pattern, {label: label for label in labels.values()})
        raise InputError(
            f"No kernel matches {code(pattern)}{problem}. "
            + (f"The nearest are {names}." if names else "There are none.")
        )
    return found


def nearest_of(name: str, candidates: Mapping[str, str]) -> str:
    """`candidates` leads from a text to compare with to the name to offer. Those that contain `name` come first."""
    containing = [text for text in candidates if name.lower() in text.lower()]
    texts = [*sorted(containing, key=len)[:3], *nearest(name, candidates, 6)]
    return ", ".join(code(text, 300) for text in list(dict.fromkeys(map(candidates.__getitem__, texts)))[:3])
