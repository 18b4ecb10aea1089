"""Holds what records say of the API to the engines' references, and finds the changes that a pair of scripts shows."""

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from harness.suites.godot.api import misuses
from harness.suites.godot.reference import GLOBALS, Reference, References
from harness.suites.godot.tables import OTHER
from harness.suites.godot.tokens import (
    Token,
    arguments_after,
    bracket_ends,
    own_names,
    statements,
    text_at,
    tokens,
    word_after,
)

# The dumps hold no keywords.
_SHARED_KEYWORDS = re.compile(
    "and|as|break|breakpoint|class|class_name|const|continue|elif|else|enum|extends|false|for|func|if|in|is|match|new"
    "|not|null|or|pass|return|self|signal|static|true|var|void|when|while"
)
_SUCCESSORS = {
    "export": "@export",
    "onready": "@onready",
    "setget": "set|get",
    "tool": "@tool",
    "yield": "await",
    **{f"{word}{suffix}": "@rpc" for word in ("remote", "master", "puppet") for suffix in ("", "sync")},
}
"""Godot 3's own keywords, and how what replaces each begins."""
_OWN_KEYWORDS = {3: frozenset(_SUCCESSORS), 4: frozenset(["await", "super"])}
_SYMBOL = re.compile(r"[A-Z]\w*\.\w+(?:\(\))?")
_LEAST_LIKENESS = 0.3
"""The share of its words that a statement keeps in its migrated form."""


class _Word(NamedTuple):
    """A name in a fragment of code that the fragment's scripts do not declare."""

    name: str
    owner: str
    """The class that stands before its dot, if any."""
    arguments: tuple[bool, ...] | None
    is_plain: bool
    """It could be a variable."""

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name

    def is_in(self, reference: Reference) -> bool:
        if self.owner:
            return bool(reference.inherited(self.owner, self.name)) or reference.has_unlisted(self.owner, self.name)
        return reference.has_name(self.name) or self.name in _OWN_KEYWORDS[reference.major]


class ApiChange(NamedTuple):
    source: str
    target: str | None
    """None where nothing in the Godot 4 script stands in its place."""
    godot3_line: int
    godot4_line: int | None


def docs_problems(references: References, fields: Mapping[str, Sequence[str]], script: str, version: int) -> list[str]:
    """What is wrong with the code in a docs record's fields. Words of `script`, which passed its checks, are right."""
    here, there = references[version], references[OTHER[version]]
    quotations = [(field, text) for field, texts in fields.items() for text in texts]
    own = {token.text for token in tokens(script)}.union(*(own_names(text) for _, text in quotations))
    problems = []
    for field, text in quotations:
        # `Timer.start` names a method, although Godot 3 code could not spell it so.
        found = [] if _SYMBOL.fullmatch(text) else misuses(references, text, version, own)
        found = found or _unreal(_words(tokens(text), own, references), here, there)
        problems += [f"{field}: {problem}" for problem in found]
    names = {token.text for _, text in quotations for token in tokens(text) if token.kind == "name"}
    if not script and not any(here.has_name(name) or _is_keyword(name) for name in names):
        problems.append(f"api_symbols: Name a class, a method or a keyword of Godot {version}.")
    return list(dict.fromkeys(problems))


def migration_problems(references: References, sides: Mapping[str, str], scripts: Sequence[str]) -> list[str]:
    """What keeps two fields from being a change from Godot 3 to Godot 4. `scripts` are the pair that they quote."""
    own = set().union(*map(own_names, [*scripts, *sides.values()]))
    before, after = (_words(tokens(text), own, references) for text in sides.values())
    old, new = references[3], references[4]
    if any(_is_only_in(word, new, old) for word in before) and any(_is_only_in(word, old, new) for word in after):
        return [f"{' and '.join(sides)}: The record is reversed: it goes from Godot 4 to Godot 3."]
    problems = []
    for (field, text), words, here, there in zip(sides.items(), (before, after), (old, new), (new, old), strict=True):
        if _is_prose(text):
            problems.append(f"{field}: `{text}` is not code. Quote the Godot {here.major} API as a script spells it.")
        elif unreal := _unreal(words, here, there, script=scripts[here.major - 3] if scripts else ""):
            problems += [f"{field}: {problem}" for problem in unreal]
        elif not any(word.is_in(here) for word in words):
            problems.append(f"{field}: `{text}` names nothing of Godot {here.major}'s.")
    if problems:
        return problems
    if not _migrated(before, after, references):
        return [f"{' and '.join(sides)}: They show no API that changed between Godot 3 and Godot 4."]
    if scripts and (change := _contradiction(before, after, api_changes(references, scripts[0], scripts[1]))):
        return [f"{' and '.join(sides)}: In these scripts `{change.source}` became `{change.target}`."]
    return []


def api_changes(references: References, old: str, new: str, project_names: Set[str] = frozenset()) -> list[ApiChange]:
    """The first place of each change: API that a Godot 3 statement lost, and what its counterpart has instead."""
    names_in_old, names_in_new = ({token.text for token in tokens(code)} for code in (old, new))
    own = own_names(old).union(own_names(new), project_names & (names_in_old | names_in_new))
    changes: dict[tuple[str, str | None], ApiChange] = {}
    for line, counterpart in _rewritten_statements(old, new):
        before, after = _words(line, own, references), _words(counterpart, own, references)
        migrated = _migrated(before, after, references)
        for source, target in migrated:
            is_removed = _is_only_in(source, references[3], references[4]) and source.name not in names_in_new
            if target or is_removed:
                names = _spelling(source, target), target and _spelling(target, source)
                changes.setdefault(names, ApiChange(*names, line[0].line, target and counterpart[0].line))
    replaced = {source for source, target in changes if target}
    return [change for change in changes.values() if change.target or change.source not in replaced]


def _words(line: list[Token], own: Collection[str], references: References) -> list[_Word]:
    ends = bracket_ends(line)
    is_lone = sum(token.kind == "name" for token in line) == 1
    words = []
    for at, token in enumerate(line):
        name, before = token.text, text_at(line, at - 1)
        if token.kind != "name" or before == "%" or _SHARED_KEYWORDS.fullmatch(name):
            continue
        owner = text_at(line, at - 2) if before == "." else ""
        owner = owner if any(reference.has_class(owner) for reference in references.values()) else ""
        arguments = arguments_after(line, at, ends)
        is_plain = not (is_lone or owner or _is_keyword(name) or name[0].isupper() or arguments is not None)
        # A script can declare a name that the engine has too, as when it overrides `_ready`.
        is_engines = any(reference.has_name(name) for reference in references.values()) and arguments is not None
        if name not in own or owner or (is_engines and before == "."):
            words.append(_Word(name, owner, arguments, is_plain))
    return words


def _is_keyword(name: str) -> bool:
    """In either version. An annotation counts as one."""
    return name[0] == "@" or name in _OWN_KEYWORDS[3] | _OWN_KEYWORDS[4] or bool(_SHARED_KEYWORDS.fullmatch(name))


def _is_prose(text: str) -> bool:
    """In code, only a keyword stands right beside another word."""

    def is_value(token: Token) -> bool:
        return token.kind in ("name", "number") and not _is_keyword(token.text)

    return any(is_value(a) and is_value(b) for line in statements(text) for a, b in itertools.pairwise(line))


def _unreal(words: list[_Word], here: Reference, there: Reference, script: str = "") -> list[str]:
    """A name that neither version has is taken for the project's own if the script uses it."""
    used = {token.text for token in tokens(script)}
    problems = []
    for word in words:
        if _is_only_in(word, there, here) and (not word.is_plain or "_" in word.name):
            problems.append(f"`{word}` is Godot {there.major} API, and Godot {here.major} does not have it.")
        elif not (word.is_plain or word.is_in(here) or word.name in used):
            problems.append(f"`{word}` is not API of Godot {here.major}.")
    return problems


def _is_only_in(word: _Word, here: Reference, there: Reference) -> bool:
    return word.is_in(here) and not word.is_in(there)


def _migrated(before: list[_Word], after: list[_Word], references: References) -> list[tuple[_Word, _Word | None]]:
    """Each word that the change of version took from `before`, with the likeliest replacement in `after`."""
    old, new = references[3], references[4]
    gone = [word for word in before if word.is_in(old) and word not in after]
    added = [word for word in after if word.is_in(new) and word not in before]
    pairs: list[tuple[_Word, _Word | None]] = []
    for source in gone:
        if _was_dropped(source, old, new):
            targets = [word for word in added if _could_replace(source, word, old, new)]
        else:
            # Godot 4 still has `emit_signal`, yet `emit` replaces it.
            parts = set(source.name.split("_"))
            targets = [word for word in added if _is_new(word, old, new) and parts >= set(word.name.split("_")[:1])]
            if not targets:
                continue
        ranked = [(_likeness(source.name, word.name) + _is_only_in(word, new, old) / 2, word) for word in targets]
        pairs.append((source, max(ranked, key=lambda pair: pair[0])[1] if ranked else None))
    return pairs


def _was_dropped(word: _Word, old: Reference, new: Reference) -> bool:
    """Whether Godot 4 lacks it, or lacks it in this form on a class that had it."""

    def is_on(owner: str, reference: Reference) -> bool:
        members = reference.inherited(owner, word.name)
        return any(not word.arguments or member.takes(word.arguments) for member in members)

    if not word.is_in(new):
        return True
    if word.is_plain or any(is_on(owner, new) for owner in ([word.owner] if word.owner else ["Node", *GLOBALS])):
        return False
    return any(is_on(each.owner, old) and not is_on(each.owner, new) for each in old.members.get(word.name, ()))


def _could_replace(source: _Word, target: _Word, old: Reference, new: Reference) -> bool:
    """A keyword has its successor. A class gives way to one of its family, and a constant to a constant."""
    if source.name in _SUCCESSORS:
        return bool(re.match(_SUCCESSORS[source.name], target.name))
    if old.has_class(source.name):
        family = next(filter(new.has_class, old.ancestry(source.name)), target.name)
        return family in new.ancestry(target.name)
    is_named_alike = source.name.isupper() == target.name.isupper() or source.name.lower() == target.name.lower()
    return is_named_alike and not new.has_class(target.name) and not _is_keyword(target.name)


def _is_new(word: _Word, old: Reference, new: Reference) -> bool:
    """Whether Godot 3 lacks it, or it is a method of the values that signals and functions became."""
    is_on_new_value = any(new.inherited(owner, word.name) for owner in ("Signal", "Callable"))
    return not word.is_in(old) or (is_on_new_value and word.arguments is not None)


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one.lower(), other.lower()).ratio()


def _spelling(word: _Word, other: _Word | None) -> str:
    """Where only the arguments changed, it shows them."""
    if other is None or str(word) != str(other) or word.arguments is None:
        return str(word)
    arguments = ", ".join('"…"' if is_text else "…" for is_text in word.arguments)
    return f"{word}({arguments})"


def _contradiction(before: list[_Word], after: list[_Word], changes: list[ApiChange]) -> ApiChange | None:
    """Finds a record that joins the source of one change to the target of another."""

    def holds(words: list[_Word], spelling: str | None) -> bool:
        return any(word.name == (spelling or "").partition("(")[0].rpartition(".")[2] for word in words)

    of_source = [change for change in changes if change.target and holds(before, change.source)]
    of_target = [change for change in changes if holds(after, change.target)]
    return of_source[0] if of_source and of_target and not set(of_source) & set(of_target) else None


def _rewritten_statements(old: str, new: str) -> Iterator[tuple[list[Token], list[Token]]]:
    """Each statement that only the old script has, with the new one that is most like it, if one is like it."""

    def texts(line: list[Token]) -> tuple[str, ...]:
        return tuple(token.text for token in line)

    def parts(line: list[Token]) -> set[str]:
        """Paths are left out, since their many words would outweigh the rest."""
        return set(re.findall("[a-z]+", " ".join(text.lower() for text in texts(line) if "/" not in text)))

    def shared(line: list[Token], other: list[Token]) -> float:
        ours, theirs = parts(line), parts(other)
        return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)

    old_functions, new_functions = _by_function(old), _by_function(new)
    renamed = [line for name, lines in new_functions.items() if name not in old_functions for line in lines]
    for name, lines in old_functions.items():
        others = new_functions.get(name, renamed)
        unchanged = set(map(texts, lines)) & set(map(texts, others))
        rewritten = [other for other in others if texts(other) not in unchanged]
        for at, line in enumerate(lines):
            if texts(line) in unchanged:
                continue
            best = max(rewritten, key=lambda other: shared(line, other), default=[])
            if shared(line, best) < _LEAST_LIKENESS:
                # `update()` and `queue_redraw()` share nothing but their place.
                best = others[at] if len(lines) == len(others) and others[at] in rewritten else []
            yield line, best


def _by_function(code: str) -> dict[str, list[list[Token]]]:
    """An annotation joins the statement below it, and an accessor's header joins its variable."""
    lines: list[list[Token]] = []
    for line in statements(code):
        last = lines[-1] if lines else []
        is_annotation = text_at(last, 0) == "@rpc" and not word_after(last, "func")
        is_accessor = line[0].text in ("set", "get") and word_after(last, "var") and last[-1].text == ":"
        if is_annotation or is_accessor:
            last += line
        else:
            lines.append(line)
    functions, name = defaultdict(list), ""
    for line in lines:
        name = word_after(line, "func") if line[0].column == 0 else name
        functions[name].append(line)
    return functions
