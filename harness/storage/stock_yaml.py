"""vcrpy's own YAML: written from one of our cassettes, and read from anyone's."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import from_json
from vcr.serializers import yamlserializer

from harness.encoding import MAX_NESTING, dumps
from harness.services.web import BASE64
from harness.storage.cassette import Cassette
from harness.storage.exporting import write_output
from harness.tables.source import TOO_DEEP, Source
from harness.tables.yaml_text import CHARACTERS_A_VALUE, MAX_ALIASED_VALUES, TOO_MANY_ALIASED


def write_yaml(cassette_path: Path, yaml_path: Path) -> None:
    """Stock vcrpy plays the file with its default settings, and `harness import` rebuilds the run from it."""
    with Cassette(cassette_path) as cassette:
        write_output(yaml_path, _chunks(cassette))


def read_document(path: Path) -> Any:
    """JSON, or YAML through vcrpy's safe loader, which builds no Python object that a tag names."""
    source = Source(path)
    text = source.text()
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        _check_size(source, text)
        return yamlserializer.deserialize(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise source.error(line, f"not YAML that can be read safely: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise source.error(None, f"not a cassette: {' '.join(str(error).split())}.") from error


def as_json(document: dict[str, Any]) -> str:
    """One of our own cassettes again, from what `write_yaml` made of it."""
    for interaction in document["interactions"]:
        response = interaction["response"]
        if isinstance(content := response["body"]["string"], bytes):
            response["body"]["string"] = base64.b64encode(content).decode()
            response["headers"][BASE64] = ["base64"]
    return dumps(document)


def _chunks(cassette: Cassette) -> Iterator[bytes]:
    """A case at a time: a list's items can be written one after another."""
    # Format 1 is the plain form: the header says all, and no case has a stamp or a check.
    header = cassette.header.model_copy(update={"format": 1, "parts": []}).model_dump(mode="json")
    cases = [from_json(cassette.lines(key).case) for key in cassette]
    yield _dump({"version": 1, "metadata": {"harness": header, "cases": cases}})
    yield b"interactions:\n" if cassette.calls else b"interactions: []\n"
    for key in cassette:
        interactions = from_json(b"[%b]" % cassette.lines(key).interactions)
        for response in (interaction["response"] for interaction in interactions):
            if response["headers"].pop(BASE64, None):
                response["body"]["string"] = base64.b64decode(response["body"]["string"])
        if interactions:
            yield _dump(interactions)


def _dump(value: object) -> bytes:
    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, encoding="utf-8")


def _check_size(source: Source, text: str) -> None:
    """Deep nesting would crash the loader, and aliases can spell a huge value in a few lines."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    size = aliased = 0
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor or ""] = weight = 1 + len(event.value) // CHARACTERS_A_VALUE
            size += weight
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor or "", size))
            size += 1
            if len(opened) > MAX_NESTING:
                raise source.error(line, TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise source.error(line, f"*{event.anchor} names no finished anchor.")
            size += sizes[event.anchor]
            aliased += sizes[event.anchor]
            if aliased > MAX_ALIASED_VALUES:
                raise source.error(line, TOO_MANY_ALIASED)
