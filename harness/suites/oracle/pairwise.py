"""Few sets of parameters in which every allowed pair of band ends, and each end in each style, appears."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from harness.suites.oracle.constraint import Constraint
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.drawing import Styled, drawn, present
from harness.suites.oracle.parameter import Parameter

Row = dict[str, int]
"""An index into each factor's levels."""

MAX_PAIRS = 20_000
_MOST_PAIRS_SEARCHED = 1_500
"""Past this, the search for the fewest rows takes too long."""
_MENDING_TRIES = 300
_STYLE = " style"
"""A factor beside the parameters, under a name that none can have."""


class Covering:
    def __init__(self, domain: Domain, styles: Sequence[str], seed: int) -> None:
        self._domain = domain
        self._styles = styles
        self._seed = seed
        self._levels = {one.name: one.edges() for one in domain.parameters}

    def sets(self) -> list[Styled]:
        """The library backtracks without end on wide constraints, so it is given only those on one or two names."""
        rows = self._rows([rule for rule in self._domain.constraints if len(rule.names) <= 2])
        kept = [row for row in rows if self._allows(row)]
        kept += self._mended([row for row in rows if not self._allows(row)], kept)
        return [(self._values(row), self._styles[row[_STYLE]]) for row in kept]

    def _rows(self, constraints: list[Constraint]) -> list[Row]:
        import covertable

        factors = {name: list(range(len(levels))) for name, levels in [*self._levels.items(), (_STYLE, self._styles)]}
        # It backtracks in the factors' order, so a dead end among the constrained ones should come first.
        constrained = {name for rule in constraints for name in rule.names}
        factors = dict(sorted(factors.items(), key=lambda factor: factor[0] not in constrained))
        pairs = sum(len(first) * len(second) for first, second in itertools.combinations(factors.values(), 2))
        if pairs > MAX_PAIRS:
            cause = f"pairwise drawing would cover {pairs:,} pairs, over the limit of {MAX_PAIRS:,}."
            raise self._domain.error(f"{cause} Use --set draw=boundary,random.", "parameters")

        def condition(rule: Constraint) -> dict[str, Any]:
            return {"operator": "fn", "requires": rule.names, "evaluate": lambda row: rule.holds(self._values(row))}

        criterion = covertable.criteria.greedy if pairs <= _MOST_PAIRS_SEARCHED else covertable.criteria.simple
        conditions = list(map(condition, constraints))
        return list(covertable.make(factors, constraints=conditions, criterion=criterion, salt=str(self._seed)))

    def _mended(self, broken: list[Row], kept: list[Row]) -> Iterator[Row]:
        """Allowed rows for the pairs that only broken ones hold."""
        settled = {pair for row in kept for pair in _pairs(row)}
        for row in broken:
            for pair in _pairs(row):
                if pair not in settled:
                    settled.add(pair)
                    if found := next(filter(self._allows, self._neighbours(row, dict(pair))), None):
                        settled.update(_pairs(found))
                        yield found

    def _neighbours(self, row: Row, pinned: Row) -> Iterator[Row]:
        """Near ones first, since they keep more of the row's other pairs."""
        for attempt in range(_MENDING_TRIES):
            draws = {name: divmod(drawn(self._seed, attempt, name, pinned), 40) for name in self._levels}
            changed = {
                name: level % len(self._levels[name]) for name, (level, odds) in draws.items() if odds <= attempt
            }
            yield row | changed | pinned

    def _values(self, row: Row) -> Values:
        return present({name: levels[row[name]] for name, levels in self._levels.items() if name in row})

    def _allows(self, row: Row) -> bool:
        return self._domain.allows(self._values(row))


def _pairs(row: Row) -> Iterator[tuple[tuple[str, int], tuple[str, int]]]:
    return itertools.combinations(sorted(row.items()), 2)


def possible_pairs(domain: Domain, first: Parameter, second: Parameter) -> int:
    """How many pairs of their bands the constraints on these two alone allow, judged at the bands' ends."""
    rules = [rule for rule in domain.constraints if {*rule.names} <= {first.name, second.name}]
    if not rules:
        return len(first.bands) * len(second.bands)
    return sum(
        any(
            all(rule.holds(present({first.name: ends[0], second.name: ends[1]})) for rule in rules)
            for ends in itertools.product(one.edges(), other.edges())
        )
        for one, other in itertools.product(first.bands, second.bands)
    )
