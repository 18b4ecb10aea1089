"""A suite: its cases, its settings, the async function that runs one case, and finding it by name."""

import contextlib
import inspect
import json
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAliasType, get_args, get_origin

from pydantic import BaseModel, ValidationError

from harness.context import Context
from harness.encoding import problems_in, with_sorted_sets
from harness.errors import HarnessError, InputError
from harness.events import Frozen
from harness.manifest import bundled_manifest, project_manifest
from harness.project import explained, load_file, relative
from harness.services.service import Endpoint
from harness.services.tool import Tool
from harness.tables.cases import read_cases
from harness.tables.fields import Fields

CaseData = Mapping[str, Any]
CaseFunction = Callable[[Context, Any], Awaitable[object]]

COMMAND, SERVE = "-- ", "serve --port "
"""How the reference begins of a suite that was made for a command, or for the proxy alone."""

_MUTABLE = frozenset({dict, frozendict, list, set})
_SECRET = re.compile(r"pydantic\.types\.Secret")


def is_a_program(reference: str) -> bool:
    return reference.startswith((COMMAND, SERVE))


def compiled_patterns(volatile: Sequence[str | re.Pattern[str]]) -> list[re.Pattern[str]]:
    patterns = []
    for given in [volatile] if isinstance(volatile, str | re.Pattern) else volatile:
        try:
            patterns.append(re.compile(given))
        except re.error as error:
            raise InputError(f"The volatile pattern {given!r} is not a regular expression: {error}.") from None
        if patterns[-1].fullmatch(""):
            raise InputError(f"The volatile pattern {given!r} matches the empty text. Make it ask for something.")
    return patterns


class NoSettings(Frozen):
    pass


class Suite:
    def __init__(
        self,
        name: str,
        *,
        cases: str | Path | Iterable[CaseData] | Callable[[Any], Iterable[CaseData]],
        id: str | None = None,
        settings: type[BaseModel] = NoSettings,
        tools: Sequence[Tool | str] = (),
        endpoints: Sequence[Endpoint | str] = (),
        summary: Mapping[str, str] | None = None,
        exports: Mapping[str, str] | None = None,
        volatile: Sequence[str | re.Pattern[str]] = (),
    ) -> None:
        """
        cases: a file beside the suite's own, dicts that each have an "id", or a function from the settings to those.
        id: the field that holds a case's id. By default "id", and in a file without one, the row's content decides.
        settings: a pydantic model; `--set key=value` fills it, and `ctx.settings` is the instance.
        tools: aliases for `ctx.exec`, each found and proven before a live run pays for anything.
        endpoints: defaults for named endpoints, which the environment overrides.
        summary: titles and SQL, shown after a run and in its report. `getvariable('run')` is the run's id.
        exports: file names and SQL that gives their lines, for `harness export --artifacts`.
        volatile: regular expressions for values that differ in every run, and that a replay may rename.
        """
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"The suite name {name!r} names its cassette: use letters, digits, '-', '_' and '.'.")
        if not (isinstance(settings, type) and issubclass(settings, BaseModel)):
            raise InputError(f"The settings of suite {name!r} must be a subclass of pydantic's BaseModel.")
        if hidden := [key for key, field in settings.model_fields.items() if _SECRET.search(_spelt(field.annotation))]:
            raise InputError(
                f"The setting {hidden[0]} of suite {name!r} is a secret, but settings are stored in the cassette. "
                "Read it from the environment."
            )
        self.name = name
        self.id_field = id
        self.settings = settings
        self.tools = [tool if isinstance(tool, Tool) else Tool(tool) for tool in tools]
        self.endpoints = [given if isinstance(given, Endpoint) else Endpoint(given) for given in endpoints]
        self.summary = dict(summary or {})
        self.exports = dict(exports or {})
        self.volatile = compiled_patterns(volatile)
        self.function: CaseFunction | None = None
        self.is_serial = False
        """Its cases run one at a time, whatever the concurrency."""
        file = sys._getframe(1).f_globals.get("__file__")
        self.folder = Path(file).absolute().parent if file else Path.cwd()
        self.reference = relative(file) if file else name
        """What `harness record` would be given to find it."""
        # A run reads its cases twice: once to check them, once to run them.
        self._cases = list(cases) if isinstance(cases, Iterator) else cases

    def case[F: CaseFunction](self, function: F) -> F:
        """Registers the function that runs each case."""
        is_async = inspect.iscoroutinefunction(function)
        if not is_async:
            raise InputError(f"The case function of suite {self.name!r} must be `async def`.")
        if self.function is not None and self.function.__qualname__ != function.__qualname__:
            raise InputError(f"The suite {self.name!r} already has a case function. Use steps, or a second suite.")
        self.function = function
        return function

    def read_settings(self, values: Mapping[str, Any], recorded: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Every setting as it is stored. Text is read as its field's type.

        recorded: a cassette's settings, which `values` override. One that the suite has dropped since is left out.
        """
        fields = self.settings.model_fields
        given = {name: recorded[name] for name in recorded if name in fields}
        given |= {name.replace("-", "_"): value for name, value in values.items()}
        if unknown := given.keys() - fields.keys():
            known = f"Its settings are {', '.join(fields)}." if fields else "It has none."
            raise InputError(f"The suite {self.name!r} has no setting {min(unknown)!r}. {known}")
        with contextlib.suppress(InputError):
            return _stored(self.settings_from(given))
        # A list or an object may have been typed as JSON, and a list with commas.
        for name, value in given.items():
            if isinstance(value, str) and re.search(r"\b(list|tuple|set|dict)\[", _spelt(fields[name].annotation)):
                try:
                    given[name] = json.loads(value) if value.startswith(("[", "{")) else value.split(",")
                except ValueError as error:
                    raise InputError(f"The setting {name} is not valid JSON: {error}.") from None
        return _stored(self.settings_from(given))

    def settings_from(self, stored: Mapping[str, Any]) -> BaseModel:
        with explained(f"Cannot read the settings of suite {self.name!r}"):
            try:
                return self.settings.model_validate(stored, by_name=True)
            except ValidationError as error:
                first = problems_in(error)[0]
        which = f"The setting {first.field}" if first.keys else "The settings"
        cause = "give it with --set" if first.type == "missing" else first.cause
        raise InputError(f"{which} of suite {self.name!r}: {cause.rstrip('.')}.")

    def read_cases(self, settings: BaseModel) -> Iterator[tuple[str, CaseData]]:
        """Each case with its id as text."""
        source = self._cases(settings) if callable(self._cases) else self._cases
        if isinstance(source, str | Path):
            source = (row.data for row in read_cases(Path(relative(self.folder / source)), self.id_field))
        key = self.id_field or "id"
        for number, case in enumerate(source, 1):
            case_id = case.get(key) if isinstance(case, Mapping) else None
            if type(case_id) not in (str, int) or not (text := str(case_id)).strip() or not _is_storable(text):
                field = 'an "id"' if key == "id" else f"its id in {key!r}"
                raise HarnessError(f"Case {number} of suite {self.name!r} needs {field}: a number or non-empty text.")
            yield text, case


def own_copy(case: Any) -> Any:
    """What a case does to its lists and dicts must not reach its repeats, other cases or the next run."""
    kind = type(case)
    if kind is Fields or kind is dict:
        copy = kind(case)
        for key, value in case.items():
            if type(value) in _MUTABLE:
                copy[key] = own_copy(value)
        return copy
    if kind is frozendict:
        return frozendict(own_copy(dict(case)))
    if kind is list:
        return [own_copy(item) if type(item) in _MUTABLE else item for item in case]
    return set(case) if kind is set else case


def _is_storable(text: str) -> bool:
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def _spelt(annotation: object) -> str:
    """A type as text, with what the names of `type` statements in it stand for."""
    types = [annotation]
    for each in types:  # The list grows.
        alias = get_origin(each) or each
        inner = [*get_args(each), *([alias.__value__] if isinstance(alias, TypeAliasType) else [])]
        types += [found for found in inner if found not in types]
    return " ".join(map(repr, types))


def _stored(settings: BaseModel) -> dict[str, Any]:
    with explained("The settings cannot be stored as JSON"):
        stored: dict[str, Any] = with_sorted_sets(settings, settings.model_dump(mode="json", by_alias=False))
    for name in stored:
        value = getattr(settings, name, None)
        if isinstance(value, Path):
            stored[name] = relative(value)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Path):
            stored[name] = [relative(path) for path in value]
    return stored


BUNDLED_SUITES = bundled_manifest().suites


def load_suite(reference: str | Path | Suite) -> Suite:
    """`reference` is a name from a manifest, FILE.py, or FILE.py:VARIABLE where a file has several suites."""
    if isinstance(reference, Suite):
        return reference
    text = str(reference)
    file, _, variable = text.rpartition(":") if ".py:" in text else (text, "", "")
    if not file.endswith(".py"):
        return _named_suite(text)
    found = {name: value for name, value in vars(load_file(Path(file))).items() if isinstance(value, Suite)}
    chosen = {id(suite): suite for name, suite in found.items() if variable in ("", name)}
    if len(chosen) != 1:
        advice = f"Name one of {', '.join(found)} as {file}:NAME." if found else "Define `suite = Suite(...)` in it."
        raise InputError(f"{text} has {len(chosen) or 'no'} suites. {advice}")
    [suite] = chosen.values()
    suite.reference = relative(file) + (f":{variable}" if variable else "")
    return suite


def _named_suite(name: str) -> Suite:
    manifest = bundled_manifest() if name in BUNDLED_SUITES else project_manifest()
    if name not in manifest.suites:
        known = ", ".join(BUNDLED_SUITES | manifest.suites)
        raise InputError(f"{name!r} is neither a .py file nor the name of a suite ({known}).")
    suite: Suite = manifest.load(f"suites.{name}", manifest.suites[name], Suite)
    suite.reference = name
    return suite
