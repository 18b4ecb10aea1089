"""Sets of parameters. Each draw is a hash of its place, so no Python version or hash seed can change it."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.values import MISSING, to_json

Styled = tuple[Values, str]

_RANDOM_TRIES = 20_000
_BOUNDARY_TRIES = 500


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
    for one in domain.parameters:
        if not one.bands:
            needs = "an enum, examples, or a minimum and a maximum (with multipleOf, unless it is an integer)"
            cause = f"to be drawn, the parameter {one.name} needs {needs}. Or list its values with --set table=FILE."
            raise domain.error(cause, "parameters", "properties", one.name)
    next(random_sets(domain, [""], seed=0, count=1))


def _search(domain: Domain, fixed: Values, place: str, tries: int) -> Values | None:
    for attempt in range(tries):
        values = {}
        for one in domain.parameters:
            within, band = divmod(drawn(place, attempt, one.name), len(one.bands))
            values[one.name] = one.bands[band].pick(within)
        if domain.allows(values := present(values | fixed)):
            return values
    return None


def present(values: Values) -> Values:
    """Without the optional parameters that were drawn as left out."""
    return {name: value for name, value in values.items() if value is not MISSING}
