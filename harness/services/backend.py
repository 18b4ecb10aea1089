"""A service that a user names in one string: a Python function, an HTTP endpoint or a command."""

import functools
import inspect
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from harness.encoding import as_text, dumps, loads
from harness.errors import FunctionFailed, InputError, Refused
from harness.project import load_object
from harness.services.fingerprint import fingerprint_in_file
from harness.services.function import Function
from harness.services.service import Endpoint
from harness.services.settings import variable
from harness.services.silence import tells_of_silence
from harness.services.tool import ExecResult, Tool, hung_or_crashed

if TYPE_CHECKING:
    from harness.context import Context

REFUSING_STATUSES = (400, 422)
REFUSING_EXIT_CODE = 65
"""EX_DATAERR. Codes 1 and 2 are what an interpreter gives for a crash or a missing script."""
UNAVAILABLE_EXIT_CODES = (69, 75)
"""EX_UNAVAILABLE and EX_TEMPFAIL."""

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
_URL = re.compile(r"(https?://[^/?#{}\s]+)([/?][^#\s]*)?", re.IGNORECASE)
_FUNCTION = re.compile(r"(.+\.py|[\w.]+):[^\W\d]\w*")
_EXCERPT = 300

Payload = Mapping[str, Any]


class BackendError(Exception):
    """The backend was reached and gave no usable answer. An outage is not this: it blocks the case."""


class BackendRefused(BackendError):
    """It turned the input down: a ValueError, HTTP 400 or 422, or exit code 65."""


class BackendFailed(BackendError):
    """It broke: any other exception, status or exit code, or an answer that is not JSON."""


class Backend:
    """Every question is a logged call under `name`. A replay loads, runs and reaches nothing.

    `file.py:fn`, `module:fn`   called as `fn(**payload)`, sync or async
    `http(s)://...`             a POST of the payload as JSON, or a GET if the URL has `{field}` placeholders
    `cmd:program words...`      no shell; the payload is JSON on stdin, unless the words have `{field}` placeholders
    """

    def __init__(
        self,
        name: str,
        spec: str,
        *,
        beside: Path | None = None,
        version: str | None = None,
        decimals: bool = False,
        answered_by: str | None = None,
        declared_at: str | None = None,
    ) -> None:
        """
        beside: where a file is looked for and a command runs. By default, the working folder.
        version: changes whenever the answers may. With one, `record --reuse` serves its recorded answers.
        decimals: reads fractions in an HTTP or command answer as Decimal. A function's Decimal comes back as text.
        answered_by: for a function, words for every summary of the run, such as "scripted stand-in".
        declared_at: where the user wrote `spec`, such as "domain.yaml, line 7", for messages.
        """
        self.name = name
        self._beside = beside or Path()
        self._parse_float: Callable[[str], object] = Decimal if decimals else float
        self._prefix = f"{declared_at}: " if declared_at else ""
        spec = spec.strip()
        if spec.startswith("cmd:"):
            fixed, self._words = _split_command(spec, self._prefix)
            self._tool = Tool(
                name,
                _Program(name, tuple(fixed), self._beside, self._prefix),
                fault=_command_fault,
                cwd=self._beside.absolute(),
                version=version,
            )
            self._ask = self._run
        elif url := _URL.fullmatch(spec):
            self._endpoint, self._path = Endpoint(name, base_url=url[1], version=version), url[2] or ""
            self._ask = self._request
        elif _FUNCTION.fullmatch(spec):
            self._function = _NamedFunction(_Code(name, spec, self._beside, self._prefix), version, answered_by)
            self._ask = self._call
        else:
            forms = "FILE.py:FUNCTION, module:FUNCTION, an http(s) URL or cmd:COMMAND"
            raise InputError(f"{self._prefix}The {name} should be {forms}.")

    async def ask(self, ctx: "Context", payload: Payload) -> Any:
        """The answer as parsed JSON. Raises BackendRefused or BackendFailed."""
        return await self._ask(ctx, payload)

    async def _call(self, ctx: "Context", payload: Payload) -> Any:
        try:
            return await ctx.call(self._function, **payload)
        except FunctionFailed as error:
            if error.error_type == BackendRefused.__name__:
                raise BackendRefused(error.message) from None
            raise BackendFailed(str(error)) from None

    async def _request(self, ctx: "Context", payload: Payload) -> Any:
        if is_lookup := _PLACEHOLDER.search(self._path):
            response = await ctx.http("GET", self._filled(self._path, payload, _in_url), endpoint=self._endpoint)
        else:
            response = await ctx.http("POST", self._path, endpoint=self._endpoint, json=payload, idempotent=True)
        if response.is_success:
            return self._parsed(response.content)
        status = response.status_code
        problem = f"HTTP {status}: {_excerpt(response.text)}"
        if status in (401, 403):
            raise Refused(f"The {self.name} wants a key. Check {variable(self.name, 'api_key')}. {problem}")
        if status == 405 or (status == 404 and not is_lookup):
            raise Refused(f"The {self.name} is not at that address. {problem}")
        raise BackendRefused(problem) if status in REFUSING_STATUSES else BackendFailed(problem)

    async def _run(self, ctx: "Context", payload: Payload) -> Any:
        words = [self._filled(word, payload, str) for word in self._words]
        self._check_stays_text(words, payload)
        result = await ctx.exec(self._tool, words, stdin="" if words else dumps(payload))
        if result.exit_code == 0:
            return self._parsed(result.stdout)
        last_line = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2]
        problem = f"exit code {result.exit_code}: {_excerpt(last_line)}"
        raise BackendRefused(problem) if result.exit_code == REFUSING_EXIT_CODE else BackendFailed(problem)

    def _check_stays_text(self, words: list[str], payload: Payload) -> None:
        if any("\0" in word for word in words):
            raise BackendFailed("a command's argument cannot hold a NUL character")
        for template, word in zip(self._words, words, strict=True):
            if template == "--":
                return
            field = _PLACEHOLDER.match(template)
            if field and word.startswith("-") and type(payload[field[1]]) not in (int, float):
                raise BackendFailed(f"{_excerpt(word)!r} would be read as an option: put -- before {field[0]}")

    def _filled(self, template: str, payload: Payload, escape: Callable[[str], str]) -> str:
        if unknown := set(_PLACEHOLDER.findall(template)) - payload.keys():
            raise Refused(f"The {self.name} has the placeholder {{{min(unknown)}}}, but is given {', '.join(payload)}.")
        return _PLACEHOLDER.sub(lambda field: escape(as_text(payload[field[1]])), template)

    def _parsed(self, text: str | bytes) -> Any:
        try:
            return loads(text, parse_float=self._parse_float)
        except (ValueError, ArithmeticError) as error:
            raise BackendFailed(f"the answer is not JSON ({error})") from None


@dataclass(frozen=True)
class _Program:
    """Finds a command's program when it is first needed. Two that were written alike are equal."""

    name: str
    words: tuple[str, ...]
    beside: Path
    prefix: str

    def __call__(self) -> list[str]:
        program, *arguments = self.words
        found = shutil.which((self.beside / program).absolute() if "/" in program else program)
        if found is None:
            raise Refused(f"{self.prefix}The {self.name} cannot run: {program} is not a program here or on PATH.")
        return [found, *arguments]


@dataclass(frozen=True)
class _Code:
    """Loads a function when it is first needed. Two that were written alike are equal."""

    name: str
    spec: str
    beside: Path
    prefix: str

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        try:
            function: Callable[..., Any] = load_object(self.spec, beside=self.beside)
        except InputError as error:
            raise InputError(f"{self.prefix}{error}") from error
        if not callable(function):
            raise InputError(f"{self.prefix}The {self.name} {self.spec} is not a function.")
        return function

    def built(self) -> Callable[..., Any]:
        return _naming_refusals(self.function)


class _NamedFunction(Function):
    def __init__(self, code: _Code, version: str | None, answered_by: str | None) -> None:
        # A partial, unlike a bound method, compares by `code`, so two backends written alike are one declaration.
        super().__init__(
            code.name, build=functools.partial(_Code.built, code), version=version, answered_by=answered_by
        )
        self._code = code

    def source(self) -> str | None:
        return self._source

    @functools.cached_property
    def _source(self) -> str | None:
        """Read from its file, since a replay loads nothing."""
        home, _, name = self._code.spec.rpartition(":")
        if home.endswith(".py"):
            return fingerprint_in_file(self._code.beside / home, name)
        module = Path(*home.split("."))
        return fingerprint_in_file(module / "__init__.py" if module.is_dir() else module.with_suffix(".py"), name)


def _command_fault(result: ExecResult) -> str | None:
    """A command is often the client of a server, and that server's outage is no answer."""
    has_failed = result.exit_code not in (0, REFUSING_EXIT_CODE)
    if result.exit_code in UNAVAILABLE_EXIT_CODES or (has_failed and tells_of_silence(result.stderr)):
        return "could not reach a service"
    return hung_or_crashed(result)


def _split_command(spec: str, prefix: str) -> tuple[list[str], list[str]]:
    """The words that never change, and the rest: from the first placeholder, or the `--` before it."""
    try:
        words = shlex.split(spec.removeprefix("cmd:"))
    except ValueError as error:
        raise InputError(f"{prefix}Cannot read the command {spec!r}: {error}.") from None
    first = next((at for at, word in enumerate(words) if _PLACEHOLDER.search(word)), len(words))
    if first < len(words) and "--" in words[:first]:
        first = words.index("--")
    if first == 0:
        raise InputError(f"{prefix}The command {spec!r} must begin with a program.")
    return words[:first], words[first:]


def _naming_refusals(function: Callable[..., Any]) -> Callable[..., Any]:
    """A recording keeps only an exception's name, so every kind of ValueError is given one name."""

    async def awaited(answer: Any) -> Any:
        try:
            return await answer
        except ValueError as error:
            raise BackendRefused(str(error)) from error

    def called(**payload: Any) -> Any:
        try:
            answer = function(**payload)
        except ValueError as error:
            raise BackendRefused(str(error)) from error
        return awaited(answer) if inspect.isawaitable(answer) else answer

    return called


def _in_url(text: str) -> str:
    # Bare dots would climb the path.
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


def _excerpt(text: str) -> str:
    return " ".join(text.split())[:_EXCERPT]
