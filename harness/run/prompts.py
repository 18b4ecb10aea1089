"""A suite's prompt templates and schemas, where a project's own files override the bundled ones."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.encoding import text_hash
from harness.errors import InputError
from harness.project import relative

_PROMPT_SUFFIXES = ("", ".j2", ".md", ".txt")


class Prompt(str):
    """Rendered text that remembers its template, so that a diff can name the file that changed."""

    __slots__ = ("template",)
    template: str


class Library:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._schemas: dict[str, dict[str, Any]] = {}
        self._environment: Any = None
        self.versions: dict[str, str] = {}
        """A hash of each template that was read, by name."""

    def render(self, name: str, values: dict[str, Any]) -> Prompt:
        import jinja2

        if self._environment is None:
            loader = jinja2.FunctionLoader(self._template)
            self._environment = jinja2.Environment(
                loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, auto_reload=False
            )
            # The built-in filter sorts keys and escapes for HTML, and neither suits a prompt.
            self._environment.filters["tojson"] = lambda value, indent=None: json.dumps(
                value, ensure_ascii=False, indent=indent
            )
        try:
            prompt = Prompt(self._environment.get_template(name).render(values))
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.message}") from None
        except jinja2.UndefinedError as error:
            raise InputError(f"The prompt {name!r}: {error.message}; it is given {', '.join(values)}.") from None
        prompt.template = f"prompts/{name}"
        return prompt

    def schema(self, name: str) -> dict[str, Any]:
        if name not in self._schemas:
            path, text = self._read("schemas", name, ("", ".json", ".schema.json"))
            try:
                self._schemas[name] = json.loads(text)
            except json.JSONDecodeError as error:
                raise InputError(f"{relative(path)}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        return self._schemas[name]

    def _template(self, name: str) -> tuple[str, str, None]:
        path, text = self._read("prompts", name, _PROMPT_SUFFIXES)
        self.versions[f"prompts/{name}"] = f"sha256:{text_hash(text)[:16]}"
        return text, relative(path), None

    def _read(self, kind: str, name: str, suffixes: Sequence[str]) -> tuple[Path, str]:
        candidates = (folder / kind / f"{name}{suffix}" for folder in self._folders for suffix in suffixes)
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None:
            raise InputError(f"There is no {kind}/{name}{suffixes[1]} beside the suite or in the working folder.")
        try:
            return path, path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read {relative(path)} as UTF-8 text: {error}") from None
