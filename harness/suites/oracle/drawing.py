"""Sets of parameters. Each draw is a hash of its place, so no Python version or hash seed can change it."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from harness.suites.oracle.bands import FILLED, Length
from harness.suites.oracle.constraint import Constraint
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.parameter import ITEM, Parameter
from harness.suites.oracle.values import MISSING, to_json

Styled = tuple[Values, str]
Row = dict[str, int]
"""An index into each factor's levels."""

_RANDOM_TRIES = 20_000
_BOUNDARY_TRIES = 500
_NEW_ITEM_TRIES = 100
MAX_PAIRS = 20_000
_MOST_PAIRS_SEARCHED = 1_500
"""Past this, the search for the fewest rows takes too long."""
_MENDING_TRIES = 300
_STYLE = " style"
"""A factor beside the parameters, under a name that none can have."""


def drawn(*place: object) -> int:
    text = "\x1f".join(map(str, place))
    return int.from_bytes(hashlib.sha256(text.encode(errors="backslashreplace")).digest()[:16])


def random_sets(domain: Domain, styles: Sequence[str], seed: int, count: int) -> Iterator[Styled]:
    """A band first and then a value in it, so that a narrow band is as likely as a wide one."""
    for index in range(count):
        values = _search(domain, {}, f"{seed} random {index}", _RANDOM_TRIES)
        if values is None:
            cause = f"none of {_RANDOM_TRIES:,} random draws meets the constraints. Loosen them, or give a table."
            raise domain.error(cause, "constraints" if domain.constraints else "parameters")
        yield values, styles[drawn(seed, "style", index) % len(styles)]


def boundary_sets(domain: Domain, styles: Sequence[str], seed: int) -> Iterator[Styled]:
    """Both ends of every band, each with the other parameters drawn."""
    in_turn = itertools.cycle(styles)
    for one in domain.factors:
        for index, edge in enumerate(one.edges()):
            values = _search(domain, {one.name: edge}, f"{seed} boundary {one.name} {index}", _BOUNDARY_TRIES)
            if values is not None:
                yield values, next(in_turn)


def with_trace_ids(domain: Domain, sets: Iterable[Styled]) -> Iterator[dict[str, Any]]:
    """Cases. An id follows from the values and the style, and from how often that pair came before."""
    seen: Counter[int] = Counter()
    for values, style in sets:
        key = drawn(domain.file.name, style, to_json(dict(sorted(values.items()))))
        seen[key] += 1
        yield {"id": f"TC-SYN-{drawn(key, seen[key]) >> 72:014X}-{style}", "parameters": values, "style": style}


def check_drawable(domain: Domain) -> None:
    """Every parameter must have values, and the constraints must leave some."""
    for one in domain.factors:
        if not one.bands:
            needs = "an enum, examples, or a minimum and a maximum (with multipleOf, unless it is an integer)"
            cause = f"to be drawn, the parameter {one.name} needs {needs}. Or list its values with --set table=FILE."
            raise domain.error(cause, "parameters", "properties", one.name.partition(".")[0])
    next(random_sets(domain, [""], seed=0, count=1))


def _search(domain: Domain, chosen: Values, place: str, tries: int) -> Values | None:
    for attempt in range(tries):
        values = _draw_set(domain, chosen, place, attempt)
        if all(_has_room_for(name, values) for name in chosen) and domain.allows(values):
            return values
    return None


def _draw_set(domain: Domain, chosen: Values, *place: object) -> Values:
    """`chosen` has the values of the factors that are not to be drawn, by dotted name."""
    return _present({one.name: _draw(one, chosen, *place) for one in domain.parameters})


def _draw(one: Parameter, chosen: Values, *place: object) -> Any:
    if one.name in chosen:
        value = chosen[one.name]
    else:
        within, band = divmod(drawn(*place, one.name), len(one.bands))
        value = one.bands[band].pick(within)
    if value is FILLED:
        return _present({key: _draw(field, chosen, *place) for key, field in one.fields.items()})
    if type(value) is not Length or one.item is None:
        return value
    # What is chosen for a list's item goes to the first one alone, or all its items would be alike.
    items = [_draw(one.item, chosen, *place)][:value]
    for index in range(1, value):
        for attempt in range(_NEW_ITEM_TRIES):
            item = _draw(one.item, {}, *place, index, attempt)
            if not (one.is_set and item in items):
                break
        items.append(item)
    return items


def _has_room_for(name: str, values: Any) -> bool:
    """False for a field of an object that was left out, and for the item of an empty list."""
    *outer, last = name.split(".")
    for key in outer:
        values = (values[0] if key == ITEM else values.get(key)) if values else None
    return bool(values) if last == ITEM else isinstance(values, dict)


def _present(values: Values) -> Values:
    """Without the optional parameters that were drawn as left out."""
    return {name: value for name, value in values.items() if value is not MISSING}


class Covering:
    """Few sets in which every allowed pair of band ends, and each end in each style, appears."""

    def __init__(self, domain: Domain, styles: Sequence[str], seed: int) -> None:
        self._domain = domain
        self._styles = styles
        self._seed = seed
        self._levels = {one.name: one.edges() for one in domain.factors}

    def sets(self) -> list[Styled]:
        """The library backtracks without end on wide constraints, so it is given only those on one or two names."""
        rows = self._rows([rule for rule in self._domain.constraints if len(rule.names) <= 2 and _is_flat(rule)])
        kept = [row for row in rows if self._allows(row)]
        kept += self._mended(rows, kept)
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
            def holds(row: Row) -> bool:
                return rule.holds(_present(self._chosen(row)))

            return {"operator": "fn", "requires": rule.names, "evaluate": holds}

        criterion = covertable.criteria.greedy if pairs <= _MOST_PAIRS_SEARCHED else covertable.criteria.simple
        conditions = list(map(condition, constraints))
        return list(covertable.make(factors, constraints=conditions, criterion=criterion, salt=str(self._seed)))

    def _mended(self, rows: list[Row], kept: list[Row]) -> Iterator[Row]:
        """Allowed rows for the pairs that stand only in broken rows, or in parts that their rows leave out."""
        settled = {pair for row in kept for pair in _pairs(self._in_effect(row))}
        for pair, row in ((pair, one) for one in rows for pair in _pairs(one)):
            if pair in settled:
                continue
            settled.add(pair)
            for near in filter(self._allows, self._neighbours(row, dict(pair))):
                if (in_effect := self._in_effect(near)).items() >= set(pair):
                    settled.update(_pairs(in_effect))
                    yield near
                    break

    def _neighbours(self, row: Row, pinned: Row) -> Iterator[Row]:
        """Near ones first, since they keep more of the row's other pairs."""
        for attempt in range(_MENDING_TRIES):
            draws = {name: divmod(drawn(self._seed, attempt, name, pinned), 40) for name in self._levels}
            changed = {
                name: level % len(self._levels[name]) for name, (level, odds) in draws.items() if odds <= attempt
            }
            yield row | changed | pinned

    def _chosen(self, row: Row) -> Values:
        return {name: levels[row[name]] for name, levels in self._levels.items() if name in row}

    def _values(self, row: Row) -> Values:
        return _draw_set(self._domain, self._chosen(row), self._seed, sorted(row.items()))

    def _in_effect(self, row: Row) -> Row:
        values = self._values(row)
        return {name: level for name, level in row.items() if _has_room_for(name, values)}

    def _allows(self, row: Row) -> bool:
        return self._domain.allows(self._values(row))


def _is_flat(rule: Constraint) -> bool:
    return not any(one.fields or one.item for one in rule.parameters)


def _pairs(row: Row) -> Iterator[tuple[tuple[str, int], tuple[str, int]]]:
    return itertools.combinations(sorted(row.items()), 2)


def possible_pairs(domain: Domain, first: Parameter, second: Parameter) -> int:
    """How many pairs of their bands the constraints on these two alone allow, judged at the bands' ends."""
    rules = [rule for rule in domain.constraints if {*rule.names} <= {first.name, second.name}]
    if not rules:
        return len(first.bands) * len(second.bands)
    return sum(
        any(
            all(rule.holds(_present({first.name: ends[0], second.name: ends[1]})) for rule in rules)
            for ends in itertools.product(one.edges(), other.edges())
        )
        for one, other in itertools.product(first.bands, second.bands)
    )
