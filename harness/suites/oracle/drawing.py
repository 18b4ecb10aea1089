"""Sets of parameters. Each draw is a hash of its place, so no Python version or hash seed can change it."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.parameter import Parameter
from harness.suites.oracle.values import MISSING, to_json

Styled = tuple[Values, str]

MAX_PAIRS = 20_000
_MOST_PAIRS_SEARCHED = 1_500
"""Past this, the search for the fewest rows takes longer than the rows that it saves."""
_RANDOM_TRIES = 20_000
_BOUNDARY_TRIES = 500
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
    for one in domain.parameters:
        for index, edge in enumerate(_edges(one)):
            values = _search(domain, {one.name: edge}, f"{seed} boundary {one.name} {index}", _BOUNDARY_TRIES)
            if values is not None:
                yield values, next(in_turn)


def pairwise_sets(domain: Domain, styles: Sequence[str], seed: int) -> Iterator[Styled]:
    """Few sets in which every allowed pair of band ends, and each end in each style, appears."""
    import covertable

    levels = {one.name: _edges(one) for one in domain.parameters}
    factors = {name: list(range(len(values))) for name, values in [*levels.items(), (_STYLE, styles)]}
    pairs = sum(len(first) * len(second) for first, second in itertools.combinations(factors.values(), 2))
    if pairs > MAX_PAIRS:
        cause = f"pairwise drawing would cover {pairs:,} pairs, over the limit of {MAX_PAIRS:,}."
        raise domain.error(f"{cause} Use --set draw=boundary,random.", "parameters")

    def values_of(row: dict[str, int]) -> Values:
        return _present({name: levels[name][row[name]] for name in levels if name in row})

    def rule(names: list[str], holds: Callable[[Values], bool]) -> dict[str, Any]:
        return {"operator": "fn", "requires": names, "evaluate": lambda row: holds(values_of(row))}

    rules = [rule(constraint.names, constraint.holds) for constraint in domain.constraints]
    rules += [] if domain.is_plain else [rule(list(levels), domain.fits_schema)]
    criterion = covertable.criteria.greedy if pairs <= _MOST_PAIRS_SEARCHED else covertable.criteria.simple
    for row in covertable.make(factors, constraints=rules, criterion=criterion, salt=str(seed)):
        yield values_of(row), styles[row[_STYLE]]


def with_trace_ids(domain: Domain, sets: Iterable[Styled]) -> Iterator[dict[str, Any]]:
    """Cases. An id follows from the values and the style, and from how often that pair came before."""
    seen: Counter[int] = Counter()
    for values, style in sets:
        key = drawn(domain.file.name, style, to_json(dict(sorted(values.items()))))
        seen[key] += 1
        yield {"id": f"TC-SYN-{drawn(key, seen[key]) >> 72:014X}-{style}", "parameters": values, "style": style}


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


def check_drawable(domain: Domain) -> None:
    for one in domain.parameters:
        if not one.bands:
            needs = "an enum, examples, or a minimum and a maximum (with multipleOf, unless it is an integer)"
            cause = f"to be drawn, the parameter {one.name} needs {needs}. Or list its values with --set table=FILE."
            raise domain.error(cause, "parameters", "properties", one.name)


def _edges(parameter: Parameter) -> list[Any]:
    return [edge for band in parameter.bands for edge in band.edges()]


def _search(domain: Domain, fixed: Values, place: str, tries: int) -> Values | None:
    for attempt in range(tries):
        values = {}
        for one in domain.parameters:
            within, band = divmod(drawn(place, attempt, one.name), len(one.bands))
            values[one.name] = one.bands[band].pick(within)
        if domain.allows(values := _present(values | fixed)):
            return values
    return None


def _present(values: Values) -> Values:
    return {name: value for name, value in values.items() if value is not MISSING}
