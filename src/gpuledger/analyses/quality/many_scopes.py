"""Warns when ranges' names make so many scopes that analysis.json is too large to commit, and finds the remedy."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from gpuledger.common.formatting import code, counted, rename_setting, size
from gpuledger.config.analysis import Scopes
from gpuledger.formats.analysis import ResultWarning, Scope
from gpuledger.names.recorded import family_name, family_pattern, literal_pattern, name_family

MANY_SCOPES, BYTES_A_SCOPE = 5_000, 1_000
# A rule must join this many numbered names; or, going only by a first word, names for this share of the scopes.
MOST_RULES, FEWEST_NUMBERED, LEAST_SHARE = 4, 20, 0.02
LONGEST_PATTERN = 200
_FIRST_WORD = re.compile(r"[^\W\d_]+[\W_]*")
Rule = dict[str, str]


def about_many_scopes(scopes: Sequence[Scope], settings: Scopes) -> list[ResultWarning]:
    if len(scopes) < MANY_SCOPES:
        return []
    message = (
        f"{counted(len(scopes), 'scope')} make analysis.json about {size(BYTES_A_SCOPE * len(scopes))}, and git "
        "would commit it. "
    )
    rules, renamed = _shrinking_rules(scopes)
    left = _count_after(scopes, renamed)
    if rules and 2 * left <= len(scopes):
        without = " without `raw_names`," * settings.raw_names
        message += f"In the config,{without} {code(rename_setting(rules), 2000)} would leave {left:,}."
    else:
        message += (
            "No rule for `rename` would halve their number. Leave ranges out with `scopes: {hide: ...}` or `select`."
        )
    return [ResultWarning(code="many_scopes", message=message)]


def _shrinking_rules(scopes: Sequence[Scope]) -> tuple[list[Rule], dict[str, str]]:
    """And the new name for each that they change. Names go together by all but their numbers, else by a first word."""
    uses, rules, renamed = Counter(scope["path"][-1] for scope in scopes), list[Rule](), dict[str, str]()
    for names in _largest_groups(uses, name_family, FEWEST_NUMBERED):
        if len(rules) < MOST_RULES and len(pattern := family_pattern(names)) <= LONGEST_PATTERN:
            rules.append({"pattern": pattern, "name": family_name(names)})
            renamed |= dict.fromkeys(names, rules[-1]["name"])
    rest = Counter({name: count for name, count in uses.items() if name not in renamed})
    for names in _largest_groups(rest, _first_word, LEAST_SHARE * len(scopes)):
        if len(rules) < MOST_RULES and 0 < len(word := _first_word(names[0])) <= LONGEST_PATTERN:
            rules.append({"pattern": f"{literal_pattern(word)}.*", "name": re.sub(r"[\W_]+$", "", word)})
            renamed |= {name: rules[-1]["name"] for name in rest if name.startswith(word) and name not in renamed}
    return rules, renamed


def _first_word(name: str) -> str:
    return match[0] if (match := _FIRST_WORD.match(name)) else ""


def _largest_groups(uses: Counter[str], key: Callable[[str], str], least: float) -> Iterator[list[str]]:
    groups = defaultdict(list)
    for name in filter(str.isprintable, uses):
        groups[key(name)].append(name)
    large = (names for names in groups.values() if len(names) >= least)
    yield from sorted(large, key=lambda names: -sum(map(uses.__getitem__, names)))


def _count_after(scopes: Sequence[Scope], renamed: dict[str, str]) -> int:
    """Scopes are in tree order, so a scope's parent is the latest one of the depth above."""
    ids, latest = dict[tuple[int, str], int](), {0: -1}
    for path in (scope["path"] for scope in scopes):
        latest[len(path)] = ids.setdefault((latest[len(path) - 1], renamed.get(path[-1], path[-1])), len(ids))
    return len(ids)
