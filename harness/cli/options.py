"""Options that several commands share."""

import json
import re
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from harness.encoding import as_text
from harness.project import DEFAULT_STORE
from harness.results.rows import FORMATS
from harness.services.protocols import PROTOCOLS
from harness.services.protocols.openai_chat import DIALECTS

FILE = click.Path(path_type=Path, dir_okay=False)


def together[F: Callable[..., Any]](*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if bad := next((value for value in values if "=" not in value), None):
        raise click.BadParameter(f"{bad!r} is not key=value")
    return dict(value.split("=", 1) for value in values)


def _varied(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for key, equals, text in (value.partition("=") for value in values):
        try:
            listed = json.loads(text) if text.startswith("[") else [word.strip() for word in text.split(",")]
        except ValueError as error:
            raise click.BadParameter(f"the values of {key} are not a JSON list: {error}") from None
        if not (equals and text and listed):
            raise click.BadParameter(f"{key!r} is not KEY=A,B")
        varied.setdefault(key, []).extend(map(as_text, listed))
    return varied


def _only_one(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(values) > 1:
        raise click.BadParameter("this command takes one model")
    return values[0] if values else None


def _overrides(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[int, int | str]:
    given = _pairs(context, parameter, values)
    if bad := next((number for number in given if not number.isdecimal()), None):
        raise click.BadParameter(f"{bad!r} is not the number of a call")
    return {int(number): int(value) if value.isdecimal() else value for number, value in given.items()}


def _shard(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", value)):
        raise click.BadParameter(f"{value!r} is not I/N, such as 2/4")
    return int(match[1]), int(match[2])


def _rate(_: click.Context, __: click.Parameter, value: str | None) -> Fraction | None:
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,3}(?:\.\d{1,20})?|\.\d{1,20}) ?(%?)", value.strip())
    if not match or (number := Fraction(match[1])) > 100:
        raise click.BadParameter(f"{value!r} is not a rate, such as 0.9 or 90%")
    return number / 100 if match[2] or number > 1 else number


store = click.option("--store", type=FILE, default=DEFAULT_STORE, show_default=True, help="The log.")
output_format = click.option("--format", type=click.Choice(FORMATS), default="table", help="How to print the result.")

describing = together(
    click.option("--cassette", type=FILE, help="[default: cassettes/SUITE.json]"),
    click.option("--set", "settings", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="A suite setting."),
    click.option("--volatile", multiple=True, metavar="REGEX", help="Values that differ in every run."),
    click.option("--concurrency", type=click.IntRange(1, 10_000), help="Cases at a time.  [default: 8]"),
    output_format,
)

running = together(
    describing,
    store,
    click.option("--name", help="A label by which other commands can name the run."),
    click.option("--budget", metavar="DOLLARS", help="Stop sending before this command could spend more."),
)

sampling = together(
    click.option(
        "--repeat", type=click.IntRange(1), default=1, help="Run each case this many times, with other seeds."
    ),
    click.option("--seed", type=int, default=0, help="Every call's seed follows from it.  [default: 0]"),
)

recording = together(
    click.option("--reuse", is_flag=True, help="Pay only for calls that the cassette lacks."),
    click.option(
        "--on-outage",
        type=click.Choice(["block", "replay"]),
        default="block",
        help="With replay, the cassette answers once the service is down.",
    ),
)

paced = click.option("--paced", is_flag=True, help="The proxy takes as long over each answer as its server did.")

selecting = together(
    click.option("--only", multiple=True, metavar="ID", help="Take this case alone. Repeat it for several."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Take the first N cases."),
    click.option("--sample", type=click.IntRange(1), metavar="N", help="Take N cases, drawn by the run's seed."),
    click.option("--shard", callback=_shard, metavar="I/N", help="Take the I-th of N stable shares of the cases."),
    click.option("--cluster", metavar="ADDRESS", help="Hand the shards to this Dask scheduler."),
)

forking = together(
    click.option("--live-from", type=click.IntRange(1), metavar="N", help="Fork: go live from the case's Nth call."),
    click.option(
        "--override",
        "overrides",
        multiple=True,
        callback=_overrides,
        metavar="N=FILE|STATUS",
        help="Fork: give the Nth call this answer. Later calls that the cassette lacks go live.",
    ),
)

gating = together(
    click.option("--junit", type=FILE, help="Also write the result as JUnit XML."),
    click.option("--fail-under", callback=_rate, metavar="RATE", help="Pass if this share of verdicts do, as in 90%."),
    click.option("--baseline", metavar="RUN", help="Pass unless `diff` from this run or cassette would fail."),
)

_reaching = together(
    click.option("--base-url", metavar="URL", help="Or pod:ID[:PORT], serverless:ID, balancer:ID.  [HARNESS_BASE_URL]"),
    click.option("--judge", metavar="MODEL", help="The model that ctx.judge asks.  [HARNESS_JUDGE_MODEL]"),
    click.option("--dialect", type=click.Choice(list(DIALECTS)), help="The kind of server, if detection is wrong."),
    click.option("--protocol", type=click.Choice(list(PROTOCOLS)), help="The model API.  [default: by the address]"),
    click.option("--timeout", metavar="DURATION", help="How long a server may stay silent.  [default: 120s]"),
    click.option("--wait", metavar="DURATION", help="Ride out a cold start or an outage this long, such as 10m."),
    click.option("--rate", type=float, metavar="N", help="At most N requests a second to each endpoint."),
    click.option("--stream/--no-stream", default=None, help="Stream replies.  [default: on]"),
)

_MODEL = "Needed if the server offers several.  [HARNESS_MODEL]"

endpoint = together(click.option("--model", multiple=True, callback=_only_one, help=_MODEL), _reaching)

grouping = together(
    click.option(
        "--vary", multiple=True, callback=_varied, metavar="KEY=A,B", help="A run for each value of a setting."
    ),
    click.option("--model", "models", multiple=True, metavar="TEXT", help=f"Repeat it to compare models. {_MODEL}"),
    _reaching,
)
"""As `endpoint`, for a command that can make a group of runs."""
