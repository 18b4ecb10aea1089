"""One engine's classes and their members, read from its own --doctool dump."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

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


class Reference:
    def __init__(self, major: int, documents: Iterable[bytes]) -> None:
        self.major = major
        self.members: dict[str, list[Member]] = defaultdict(list)
        self._bases: dict[str, str | None] = {}
        for document in documents:
            self._add(fromstring(document))
        self.members = dict(self.members)

    def has_class(self, name: str) -> bool:
        return name in self._bases

    def has_name(self, name: str) -> bool:
        return name in self._bases or name in self.members

    def ancestry(self, name: str | None) -> list[str]:
        """The class, then each base."""
        return [name, *self.ancestry(self._bases[name])] if name in self._bases else []

    def inherited(self, owner: str, name: str) -> list[Member]:
        """The members of that name that every `owner` has."""
        ancestry = self.ancestry(owner)
        return [member for member in self.members.get(name, ()) if member.owner in ancestry]

    def in_subclasses(self, owner: str, name: str) -> list[Member]:
        return [member for member in self.members.get(name, ()) if owner in self.ancestry(member.owner)]

    def _add(self, root: Element) -> None:
        owner = root.attrib["name"]
        self._bases[owner] = root.get("inherits") or None
        for method in [*root.iterfind("methods/method"), *root.iterfind("annotations/annotation")]:
            self.members[method.attrib["name"]].append(_method(owner, method))
        for signal in root.iterfind("signals/signal"):
            self.members[signal.attrib["name"]].append(Member(owner, "signal", "Signal"))
        for value in root.iterfind("members/member"):
            self.members[value.attrib["name"]].append(Member(owner, "value", _class_of(value)))
            # Accessors can be called, but the dump does not list them as methods.
            for role, returns in (("getter", _class_of(value)), ("setter", None)):
                if accessor := value.get(role):
                    self.members[accessor].append(Member(owner, "method", returns))
        constants = root.findall("constants/constant")
        for name in dict.fromkeys(constant.get(key) for constant in constants for key in ("name", "enum")):
            if name:
                self.members[name].append(Member(owner, "value"))


def _method(owner: str, method: Element) -> Member:
    parameters = [child for child in method if child.tag in ("argument", "param")]
    types = tuple(parameter.attrib["type"] for parameter in parameters)
    required = sum("default" not in parameter.attrib for parameter in parameters)
    is_variadic = "vararg" in method.get("qualifiers", "")
    return Member(owner, "method", _class_of(method.find("return")), None if is_variadic else types, required)


def _class_of(element: Element | None) -> str | None:
    name = None if element is None else element.get("type")
    return "Array" if name and name.endswith("[]") else name
