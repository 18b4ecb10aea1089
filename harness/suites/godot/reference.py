"""Each engine's classes and their members, as the engine itself gives them."""

import asyncio
import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

from pydantic import TypeAdapter, ValidationError

from harness.suites.godot.engines import ENGINES

GLOBALS = ("@GDScript", "@GlobalScope")
"""The dumps' names for what belongs to no class."""

_NEVER_TEXT = ("int", "float", "bool", "Callable", "Object")


class Member(NamedTuple):
    owner: str
    kind: str
    """method, signal, or value: a property, a constant or an enum."""
    type: str | None = None
    """Of the value, or of what the method returns."""
    parameters: tuple[str, ...] | None = None
    """Their types; None where any arguments may be right."""
    required: int = 0

    def takes(self, are_text: Sequence[bool]) -> bool:
        """Whether the method takes this many arguments, with string literals in these places."""
        if self.parameters is None:
            return True
        misfit = any(is_text and type in _NEVER_TEXT for is_text, type in zip(are_text, self.parameters, strict=False))
        return self.required <= len(are_text) <= len(self.parameters) and not misfit


@dataclass
class Reference:
    major: int
    bases: dict[str, str | None] = field(default_factory=dict)
    members: dict[str, list[Member]] = field(default_factory=dict)
    """By name."""
    unlisted: set[tuple[str, str]] = field(default_factory=set)
    """Each class and property that works, whether or not the dump lists it."""

    @classmethod
    def of(cls, major: int, documents: Iterable[bytes]) -> Reference:
        reference = cls(major)
        for root in map(fromstring, documents):
            reference.bases[root.attrib["name"]] = root.get("inherits") or None
            for name, member in _members(root):
                reference.members.setdefault(name, []).append(member)
        return reference

    def has_class(self, name: str) -> bool:
        return name in self.bases

    def has_name(self, name: str) -> bool:
        return name in self.bases or name in self.members

    def ancestry(self, name: str | None) -> list[str]:
        """The class, then each base."""
        return [name, *self.ancestry(self.bases[name])] if name in self.bases else []

    def inherited(self, owner: str, name: str) -> list[Member]:
        """The members of that name that every `owner` has."""
        ancestry = self.ancestry(owner)
        return [member for member in self.members.get(name, ()) if member.owner in ancestry]

    def in_subclasses(self, owner: str, name: str) -> list[Member]:
        return [member for member in self.members.get(name, ()) if owner in self.ancestry(member.owner)]

    def has_unlisted(self, owner: str, name: str) -> bool:
        return any((each, name) in self.unlisted for each in self.ancestry(owner))

    def former_properties(self, old: Reference) -> Iterator[tuple[str, str]]:
        """Each class with each property that it may have had in the older version, and that its dump lacks."""
        owned = defaultdict(list)
        for name, members in old.members.items():
            for member in members:
                if member.kind == "value" and member.type:
                    owned[member.owner].append(name)
        # A class with a wholly new name may stand for any class that its base lost.
        lost = defaultdict(list)
        for name in owned:
            if not self.has_class(name) and not self.has_class(f"{name}3D"):
                lost[old.bases[name]].append(name)
        for name in self.bases:
            formers = [former for former in (name, name.replace("3D", "")) if old.has_class(former)][:1]
            formers = formers or lost[next(filter(old.has_class, self.ancestry(name)), "")]
            yield from ((name, each) for former in formers for each in owned[former] if not self.inherited(name, each))


References = dict[int, Reference]
"""By major version."""

_loaded: dict[Path, References] = {}


async def load_references() -> References:
    """The engines must have been proven. Asking them takes seconds, so the user's cache folder keeps the answer."""
    from platformdirs import user_cache_path

    readers = [Path(__file__).with_name(name).read_bytes() for name in ("reference.py", "properties.gd")]
    key = repr([*readers, *(engine.proven_version for engine in ENGINES.values())])
    name = f"godot-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    cache = user_cache_path("replay-harness", appauthor=False) / name
    if cache not in _loaded:
        adapter = TypeAdapter(References)
        try:
            _loaded[cache] = adapter.validate_json(cache.read_bytes())
        except OSError, ValidationError:
            _loaded[cache] = await _ask_engines()
            with contextlib.suppress(OSError):
                cache.parent.mkdir(parents=True, exist_ok=True)
                cache.write_bytes(adapter.dump_json(_loaded[cache]))
    return _loaded[cache]


async def _ask_engines() -> References:
    dumps = await asyncio.gather(*(engine.class_reference() for engine in ENGINES.values()))
    old, new = map(Reference.of, ENGINES, dumps, strict=True)
    old.unlisted, new.unlisted = await asyncio.gather(
        ENGINES[3].properties([]), ENGINES[4].properties(new.former_properties(old))
    )
    return {3: old, 4: new}


def _members(root: Element) -> Iterator[tuple[str, Member]]:
    owner = root.attrib["name"]
    for method in [*root.iterfind("methods/method"), *root.iterfind("annotations/annotation")]:
        yield method.attrib["name"], _method(owner, method)
    for signal in root.iterfind("signals/signal"):
        yield signal.attrib["name"], Member(owner, "signal", "Signal")
    for value in root.iterfind("members/member"):
        yield value.attrib["name"], Member(owner, "value", _class_of(value))
        # Accessors can be called, but the dump does not list them as methods.
        for role, returns in (("getter", _class_of(value)), ("setter", None)):
            if accessor := value.get(role):
                yield accessor, Member(owner, "method", returns)
    constants = root.findall("constants/constant")
    for name in dict.fromkeys(constant.get(key) for constant in constants for key in ("name", "enum")):
        if name:
            yield name, Member(owner, "value")


def _method(owner: str, method: Element) -> Member:
    parameters = [child for child in method if child.tag in ("argument", "param")]
    types = tuple(parameter.attrib["type"] for parameter in parameters)
    required = sum("default" not in parameter.attrib for parameter in parameters)
    is_variadic = "vararg" in method.get("qualifiers", "")
    return Member(owner, "method", _class_of(method.find("return")), None if is_variadic else types, required)


def _class_of(element: Element | None) -> str | None:
    name = None if element is None else element.get("type")
    return "Array" if name and name.endswith("[]") else name
