"""Detects a rule that is unreachable, because earlier rules match all of its fruit."""

import math
from collections.abc import Sequence

ValueSet = frozenset[str] | tuple[float, float]  # Class names, or a half-open numeric range.
MatchRegion = dict[str, ValueSet]  # The accepted values per attribute. An absent measure is unconstrained.

_UNBOUNDED = (-math.inf, math.inf)
_MAX_ITERATIONS = 10_000  # Far more than real recipes need. Beyond it, the rule is assumed to be reachable.


def is_covered(region: MatchRegion, others: Sequence[MatchRegion]) -> bool:
    stack = [(region, 0)]
    for _ in range(_MAX_ITERATIONS):
        if not stack:
            return True
        remainder, index = stack.pop()
        if index == len(others):
            return False
        stack += [(subregion, index + 1) for subregion in _subtract_region(remainder, others[index])]
    return False


def _subtract_region(region: MatchRegion, other: MatchRegion) -> list[MatchRegion]:
    """Return the part of `region` outside `other`, as disjoint regions."""
    overlap, remainders = dict(region), []
    for name, other_values in other.items():
        intersection, differences = _split_values(overlap.get(name, _UNBOUNDED), other_values)
        if intersection is None:
            return [region]
        remainders += [overlap | {name: values} for values in differences]
        overlap[name] = intersection
    return remainders


def _split_values(values: ValueSet, other: ValueSet) -> tuple[ValueSet | None, list[ValueSet]]:
    """Return the intersection (None if empty), and the non-empty parts of `values` outside `other`."""
    if isinstance(values, frozenset):
        return values.intersection(other) or None, [difference] if (difference := values.difference(other)) else []
    assert isinstance(other, tuple)
    start, end = max(values[0], other[0]), min(values[1], other[1])
    outside = ((values[0], start), (end, values[1]))
    return (start, end) if start < end else None, [(low, high) for low, high in outside if low < high]
