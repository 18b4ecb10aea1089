"""Finds API that only the other version has, which a parser lets through. Both sides come from the engines' dumps."""

import asyncio
from collections.abc import Iterator, Sequence

from harness.suites.godot.engines import ENGINES
from harness.suites.godot.reference import Member, Reference
from harness.suites.godot.tables import OTHER
from harness.suites.godot.tokens import declared, tokens
from harness.suites.godot.usage import Use, uses

_references: dict[tuple[int, str], Reference] = {}


class ApiCheck:
    def __init__(self, references: Sequence[Reference]) -> None:
        self._references = {reference.major: reference for reference in references}

    @classmethod
    async def from_engines(cls) -> "ApiCheck":
        """The engines must have been proven."""
        return cls(await asyncio.gather(*map(_reference, ENGINES)))

    def script(self, code: str, version: int) -> list[str]:
        """A line for each use of what only the other version has."""
        here, there = self._sides(version)
        own_methods, own_values = _own_names(code)
        problems = (
            f"line {use.member.line}: {problem}"
            for use in uses(code, here)
            if (problem := _problem(use, here, there, own_values if use.arguments is None else own_methods))
        )
        return list(dict.fromkeys(problems))

    def migration(self, before: str, after: str, own: Sequence[str]) -> list[str]:
        """What keeps two quotations from being a change from Godot 3 to Godot 4. `own` are the scripts' own names."""
        sides = ((before, 3), (after, 4))
        foreign = [list(_foreign_names(text, *self._sides(version), own)) for text, version in sides]
        problems = ["The record is reversed: it goes from Godot 4 to Godot 3."] if all(foreign) else []
        for (text, version), names in zip(sides, foreign, strict=True):
            here, there = self._sides(version)
            problems += [
                f"`{name}` is Godot {there.major} API, and Godot {version} does not have it." for name in names
            ]
            words = [token.text for token in tokens(text) if token.kind == "name"]
            if all(word in own and not here.has_name(word) for word in words):
                problems.append(f"`{text}` names nothing of Godot {version}'s.")
        return problems

    def _sides(self, version: int) -> tuple[Reference, Reference]:
        return self._references[version], self._references[OTHER[version]]


async def _reference(major: int) -> Reference:
    key = (major, ENGINES[major].proven_version or "")
    if key not in _references:
        _references[key] = Reference(major, await ENGINES[major].class_reference())
    return _references[key]


def _problem(use: Use, here: Reference, there: Reference, own: set[str]) -> str | None:
    name, receiver, arguments = use.member.text, use.receiver, use.arguments
    is_key = receiver and receiver.name == "Dictionary" and arguments is None
    if name == "new" or is_key or (name in own and not (receiver and receiver.exact)):
        return None
    ours = _candidates(use, here)
    if any(arguments is None or member.takes(arguments) for member in ours):
        return None
    is_new_class = receiver and receiver.exact and not there.has_class(receiver.name)
    theirs = _candidates(use._replace(receiver=None) if is_new_class else use, there)
    likely = [member for member in theirs if _is_meant(use, member, here)]
    if ours:
        likely = [member for member in likely if member.parameters is not None and member.takes(arguments or ())]
    if not likely:
        return None
    owners = {member.owner for member in likely}
    shown = f"{owners.pop() if len(owners) == 1 else ''}.{name}{'' if arguments is None else '()'}"
    if ours:
        return f"`{shown}` takes these arguments in Godot {there.major} only."
    return f"`{shown}` is Godot {there.major} API, and Godot {here.major} does not have it."


def _candidates(use: Use, reference: Reference) -> list[Member]:
    name, receiver = use.member.text, use.receiver
    if receiver is None:
        found = [member for member in reference.members.get(name, ()) if not member.owner.startswith("@")]
    else:
        found = reference.inherited(receiver.name, name)
        if not receiver.exact:
            found += reference.in_subclasses(receiver.name, name)
    if use.arguments is not None:
        return [member for member in found if member.kind == "method"]
    # Godot 4 made methods and signals values too.
    return [member for member in found if member.kind == "value" or reference.major == 4]


def _is_meant(use: Use, member: Member, here: Reference) -> bool:
    """Whether the script means the engine's member, and not one that another of the project's scripts declares."""
    receiver, lineage = use.receiver, here.ancestry(member.owner)
    if (receiver and receiver.exact) or member.owner in here.ancestry(receiver.name if receiver else "Object"):
        return True
    if receiver and "InputEvent" in here.ancestry(receiver.name):
        return True
    # The receiver's class is a guess from here on. Projects have their own `update()`, `speed` and `is_active`.
    if not lineage or (use.arguments is None and (member.kind == "method" or "Object" not in lineage)):
        return False
    is_data = "Object" not in lineage or "Resource" in lineage
    return "_" in use.member.text or (is_data and use.arguments is not None)


def _own_names(code: str) -> tuple[set[str], set[str]]:
    """The methods and the values that the script declares, or tests for before it uses them."""
    methods = declared(code, "func")
    values = methods | declared(code, "var", "const", "signal", "class", "enum")
    every = tokens(code)
    for before, token, after in zip(every, every[1:], every[2:], strict=False):
        if token.text == "(" and before.text == "has_method":
            methods.add(after.content)
        elif (before.text in ("{", ",") and after.text in (":", "=", ",", "}")) or after.text == "in":
            values.add(token.content if token.kind == "string" else token.text)
    return methods, values


def _foreign_names(text: str, here: Reference, there: Reference, own: Sequence[str]) -> Iterator[str]:
    """In a fragment a plain word may be a variable, so only classes, calls, annotations and a lone name count."""
    every = tokens(text)
    words = [token.text for token in every]
    is_lone = sum(token.kind == "name" for token in every) == 1
    for at, name in enumerate(words):
        owner = words[at - 2] if at > 1 and words[at - 1] == "." else ""
        if here.has_class(owner) and there.has_class(owner):
            if there.inherited(owner, name) and not here.inherited(owner, name):
                yield f"{owner}.{name}"
        elif there.has_name(name) and not here.has_name(name) and name not in own:
            is_call = words[at + 1 : at + 2] == ["("]
            is_on_shared_class = any(here.has_class(member.owner) for member in there.members.get(name, ()))
            if there.has_class(name) or ((is_call or is_lone or name.startswith("@")) and is_on_shared_class):
                yield name
