"""Finds API that a script's version lacks and its parser lets through. Both sides come from the engines."""

from collections.abc import Set

from harness.suites.godot.reference import Member, Reference, References
from harness.suites.godot.tables import OTHER
from harness.suites.godot.tokens import declared, tokens
from harness.suites.godot.usage import Use, uses

_OPEN_CLASSES = ("Script", "JavaScriptObject", "JavaClass", "JNISingleton", "ProjectSettings")
"""Their objects get members as they run."""


def misuses(references: References, code: str, version: int, project_names: Set[str] = frozenset()) -> list[str]:
    """A line for each use of what only the other version has, or of what an exactly known class lacks."""
    here, there = references[version], references[OTHER[version]]
    of_the_project = project_names & {token.text for token in tokens(code)}
    own_methods, own_values = (names.union(of_the_project) for names in _own_names(code))
    problems = (
        f"line {use.member.line}: {problem}"
        for use in uses(code, here)
        if (problem := _problem(use, here, there, own_values if use.arguments is None else own_methods))
    )
    return list(dict.fromkeys(problems))


def _problem(use: Use, here: Reference, there: Reference, own: set[str]) -> str | None:
    name, receiver, arguments = use.member.text, use.receiver, use.arguments
    exact = receiver.name if receiver and receiver.exact else None
    is_key = exact == "Dictionary" and arguments is None
    if name in ("new", "free", "script") or is_key or (name in own and not exact) or exact in own:
        return None
    ours = _candidates(use, here)
    if any(arguments is None or member.takes(arguments) for member in ours):
        return None
    is_new_class = exact and not there.has_class(exact)
    theirs = _candidates(use._replace(receiver=None) if is_new_class else use, there)
    likely = [member for member in theirs if _is_meant(use, member, here)]
    classes = [member.owner for member in likely] + ([receiver.name] if receiver else [])
    if arguments is None and any(here.has_unlisted(owner, name) for owner in classes):
        return None
    called = name if arguments is None else f"{name}()"
    if ours:
        likely = [member for member in likely if member.parameters is not None and member.takes(arguments or ())]
    elif exact and not likely and _is_closed(exact, name, here):
        return f"`{exact}` has no `{called}` in Godot {here.major}."
    if not likely:
        return None
    owners = {member.owner for member in likely}
    shown = f"{owners.pop() if len(owners) == 1 else ''}.{called}"
    if ours:
        return f"`{shown}` takes these arguments in Godot {there.major} only."
    return f"`{shown}` is Godot {there.major} API, and Godot {here.major} does not have it."


def _is_closed(owner: str, name: str, here: Reference) -> bool:
    """Whether the class would list such a member if it had one. The dumps leave out private methods."""
    return not name.startswith("_") and not set(here.ancestry(owner)) & set(_OPEN_CLASSES)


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
