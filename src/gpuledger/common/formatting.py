"""Figures and names as people read them. Nothing else in gpuledger rounds."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

UNKNOWN = "–"
OUTSIDE = "(outside every range)"
# Control characters, line separators, the overrides that reorder text, and the undecodable bytes of file names.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def _scaled(value: float, units: Sequence[str]) -> str:
    step = 0
    while abs(value) >= 999.5 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    decimals = 0 if step == 0 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{decimals}f} {units[step]}"


def duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return UNKNOWN
    if 0 < abs(nanoseconds) < 10 and nanoseconds % 1:  # the time for one of many items
        return f"{nanoseconds:.3g} ns"
    return _scaled(nanoseconds, ("ns", "µs", "ms", "s")) if nanoseconds else "0"


def signed(nanoseconds: float) -> str:
    return "+" * (nanoseconds > 0) + duration(nanoseconds)


def size(byte_count: float | None) -> str:
    return UNKNOWN if byte_count is None else _scaled(byte_count, ("B", "kB", "MB", "GB", "TB"))


def flops(count: float | None) -> str:
    return UNKNOWN if count is None else _scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"))


def bandwidth(bytes_per_second: float | None) -> str:
    return UNKNOWN if bytes_per_second is None else f"{size(bytes_per_second)}/s"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.3f}".rstrip("0").removesuffix(".")


def rate(per_second: float) -> str:
    """To three figures, or in whole numbers."""
    return f"{per_second:,.0f}" if per_second >= 99.95 else f"{per_second:.3g}"


def percent(part: float | None, whole: float | None = 1) -> str:
    if part is None or not whole:
        return UNKNOWN
    return "<0.1%" if 0 < part / whole < 0.0005 else f"{part / whole:.1%}"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{number(count)} {noun if count == 1 else plural or noun + 's'}"


def numbers_in_words(noun: str, numbers: Iterable[int], most: int = 6) -> str:
    """Such as `ranks 0 to 7, 12`."""
    ordered, runs = sorted(set(numbers)), list[list[int]]()
    for value in ordered:
        if not runs or runs[-1][-1] != value - 1:
            runs.append([])
        runs[-1].append(value)
    shown = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:most])
    rest = sum(map(len, runs[most:]))
    return f"{noun}{'s' * (len(ordered) > 1)} {shown}{f' and {rest:,} more' * bool(rest)}"


def sentence(text: str) -> str:
    """Unlike `capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_json(content: object) -> str:
    """On one line. Control characters are escaped, so that a name cannot steer a terminal."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def shortened(text: str, limit: int) -> str:
    """Cuts the middle, since names that differ tend to do so at one end."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 1]}…{text[-tail:]}"


def dotted(path: Sequence[str]) -> str:
    return ".".join(path) if path else OUTSIDE


def scope_label(path: Sequence[str], limit: int = 50) -> str:
    """The dotted path, from which outer names are dropped until it fits."""
    kept = list(path[-limit:])
    while len(kept) > 1 and len(".".join(kept)) > limit:
        del kept[0]
    return ("…" if len(kept) < len(path) else "") + shortened(dotted(kept), limit)


def code(text: object, limit: int = 100) -> str:
    """A Markdown code span, in which GitHub expands no mention, link, emoji or tag."""
    shown = printable(shortened(str(text), limit))
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    padding = " " if "`" in shown or shown != shown.strip() or not shown else ""
    return f"{fence}{padding}{shown}{padding}{fence}"


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(code, names))


def some_listed(names: Sequence[str], most: int = 3) -> str:
    return first_few(list(map(code, names)), most)


def first_few(texts: Sequence[str], most: int = 3) -> str:
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def yaml_text(text: str) -> str:
    """In single quotes, where a backslash means nothing."""
    return "'" + text.replace("'", "''") + "'"


def rename_setting(renames: Iterable[Mapping[str, Any]]) -> str:
    """The line to paste into a config."""
    pairs = ((rule["pattern"], rule["name"].replace("\\", "\\\\")) for rule in renames)
    rules = (": ".join(map(yaml_text, pair)) for pair in pairs)
    return f"scopes: {{rename: {{{', '.join(rules)}}}}}"
