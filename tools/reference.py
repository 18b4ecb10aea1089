"""Rewrites the reference in docs/ from the code: python -m tools.reference, from the repository's root."""

import inspect
import re
from annotationlib import Format
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import harness
from harness.cli import cli
from tools import sql_reference

DOCS = sql_reference.ROOT / "docs"


def signature(name: str, function: Any) -> str:
    """Without annotations, which an editor shows better."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_Shown(parameter.default))
        if parameter.default is not parameter.empty
        else parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        if parameter.name != "self"
    ]
    waits = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{waits}{name}{inspect.Signature(parameters)}"


class _Shown:
    def __init__(self, default: object) -> None:
        plain = default.as_posix() if isinstance(default, Path) else default
        self._text = getattr(plain, "__name__", None) or repr(dict(plain) if isinstance(plain, Mapping) else plain)

    def __repr__(self) -> str:
        return self._text


def described(*documented: Any) -> str:
    """A line of a docstring that begins with an argument's name becomes an item of a list."""
    text = "\n\n".join(inspect.cleandoc(each.__doc__) for each in documented if each.__doc__)
    return re.sub(r"(?m)^(\w+): ", r"- `\1`: ", text)


def entry(name: str, thing: Any) -> str:
    if isinstance(thing, property):
        return f"### `{name}`\n\n{described(thing)}\n"
    if not inspect.isclass(thing):
        return f"### `{signature(name, thing)}`\n\n{described(thing)}\n"
    if fields := getattr(thing, "__dataclass_fields__", None):
        names = [*fields, *(key for key, member in vars(thing).items() if isinstance(member, property))]
        about = "" if thing.__doc__.startswith(f"{name}(") else f"{described(thing)} "
        return f"### `{name}`\n\n{about}It has {', '.join(f'`{each}`' for each in names)}.\n"
    if "__init__" not in vars(thing) or issubclass(thing, BaseException):
        return f"### `{name}`\n\n{described(thing)}\n"
    return f"### `{signature(name, thing.__init__)}`\n\n{described(thing, thing.__init__)}\n"


def python_api() -> Iterator[str]:
    public = {name: getattr(harness, name) for name in harness.__all__}
    errors = {name for name, thing in public.items() if inspect.isclass(thing) and issubclass(thing, BaseException)}
    yield "## `ctx`\n"
    yield from (entry(f"ctx.{name}", member) for name, member in vars(harness.Context).items() if name[0] != "_")
    yield "## `harness`\n"
    yield from (entry(name, thing) for name, thing in public.items() if name not in {*errors, "Context"})
    yield "## Exceptions\n"
    yield f"```text\n{inspect.cleandoc(harness.errors.__doc__ or '').partition(chr(10) * 2)[2]}\n```\n"


def _commands() -> Iterator[tuple[str, click.Command]]:
    for name in cli.list_commands(click.Context(cli)):
        command = cli.get_command(click.Context(cli), name)
        inner = getattr(command, "commands", {"": command})
        yield from ((f"{name} {word}".strip(), each) for word, each in inner.items() if not each.hidden)


def _options(command: click.Command) -> Iterator[str]:
    """Each as an item of a list."""
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            choices = "|".join(getattr(option.type, "choices", ()))
            value = option.metavar or choices or option.type.name.split()[0].upper()
            flags = ", ".join([*option.opts, *option.secondary_opts])
            default = ",".join(option.default) if isinstance(option.default, list) else option.default
            about = f"{option.help or ''} [default: {default}]" if option.show_default else option.help or ""
            yield f"- `{flags if option.is_flag else f'{flags} {value}'}`: {' '.join(about.split())}"


def _takers(names: Sequence[str], every_name: Sequence[str]) -> str:
    """Names the commands that take some options, or those that do not if they are fewer."""
    others = [name for name in every_name if name not in names]
    *first, last = (f"`{name}`" for name in min(names, others, key=len))
    listed = f"{', '.join(first)} and {last}" if first else last
    return f"Every command but {listed} takes:" if len(others) < len(names) else f"{listed} take:"


def commands() -> Iterator[str]:
    every = dict(_commands())
    taken_by = defaultdict(list)
    for name, command in every.items():
        for option in _options(command):
            taken_by[option].append(name)
    by_commands = defaultdict(list)
    for option, names in taken_by.items():
        by_commands[tuple(names)].append(option)
    for name, command in every.items():
        pieces = [piece for piece in command.collect_usage_pieces(click.Context(command)) if piece != "[OPTIONS]"]
        yield f"## `{' '.join(['harness', name, *pieces])}`\n"
        yield inspect.cleandoc(command.help or "").replace("\b\n", "") + "\n"
        yield "\n".join([*by_commands.pop((name,), ()), ""])
    yield "## Options of several commands\n"
    for names in sorted(by_commands, key=len, reverse=True):
        yield "\n".join([_takers(names, list(every)), "", *by_commands[names], ""])


def pages() -> dict[str, str]:
    """The text that each page should have."""
    note = "`python -m tools.reference` writes this page from the code."
    openings = {
        "api.md": f"# The Python API\n\n[Writing a suite](suites.md) explains how these fit together. {note}\n",
        "options.md": (
            "# Each command's options\n\n[Working with runs](commands.md) has the exit codes. Options that several "
            f"commands share are [listed once, at the end](#options-of-several-commands). {note}\n"
        ),
    }
    listings = {"api.md": python_api(), "options.md": commands()}
    written = {name: re.sub(r"\n{3,}", "\n\n", "\n".join([openings[name], *listings[name]])) for name in openings}
    return written | {"sql.md": sql_reference.refreshed((DOCS / "sql.md").read_text(encoding="utf-8"))}


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, encoding="utf-8")
