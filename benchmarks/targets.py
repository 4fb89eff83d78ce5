"""What speed.py's table must show. Times are only ever held to other times of the same run."""

from contextlib import suppress

from measuring import Cost, verdict

Costs = dict[str, dict[str, Cost]]  # by input, and by door
Cell = tuple[str, str]
MOST_FOR_TENFOLD = 11
USUAL, PYTORCH, SCOPES, RANKS = "Nsight, usual", "PyTorch, usual", "scopes, tenfold", "ranks, tenfold"
# The first cell's figure, over the second's.
AT_LEAST: list[tuple[Cell, Cell, str, float]] = [
    ((USUAL, "nsys"), (USUAL, "analyze"), "seconds", 12),
    ((USUAL, "nsys"), (USUAL, "run"), "seconds", 6),
    ((PYTORCH, "json.load"), (PYTORCH, "analyze"), "seconds", 1),
    ((PYTORCH, "HTA"), (PYTORCH, "analyze"), "seconds", 4),
]
AT_MOST: list[tuple[Cell, Cell, str, float]] = [
    *(
        ((SCOPES, door), (SCOPES, "analyze"), unit, 1)
        for door in ("compare", "show", "show --scope", "show COMPARISON")
        for unit in ("seconds", "megabytes")
    ),
    # A job should take hardly more memory than its largest rank.
    ((RANKS, "analyze"), ("ranks, usual", "analyze"), "megabytes", 1.5),
    (("large ranks", "analyze"), (USUAL, "analyze"), "megabytes", 1.5),
]
MOST_MEGABYTES = {"Nsight, tenfold": 1_200, "open_ranges, tenfold": 250}


def check(costs: Costs) -> bool:
    """Of the targets whose cells were measured."""
    linear = [
        ((name, door), (name.replace("tenfold", "usual"), door), "seconds", MOST_FOR_TENFOLD)
        for name, of_input in costs.items()
        if name.endswith("tenfold")
        for door in of_input
    ]
    met = [
        verdict(f"{name}: analyze, MB", costs[name]["analyze"].megabytes, at_most=most)
        for name, most in MOST_MEGABYTES.items()
        if name in costs
    ]
    for bound, ratios in (("at_least", AT_LEAST), ("at_most", [*AT_MOST, *linear])):
        for cell, other, unit, limit in ratios:
            with suppress(KeyError):
                first, second = (getattr(costs[name][door], unit) for name, door in (cell, other))
                name = f"{': '.join(cell)}, over {': '.join(other)}, in {unit}"
                met.append(verdict(name, first / second, **{bound: limit}))
    return all(met)
