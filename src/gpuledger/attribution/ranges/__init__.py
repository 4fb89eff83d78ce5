"""From recorded ranges to the tree of visits: names, order, nesting and helper threads."""
