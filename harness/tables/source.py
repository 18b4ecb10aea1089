"""The file being read: its text, its limits, and how messages point into it."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from harness.encoding import TooDeep
from harness.errors import InputError

MAX_LINE_CHARACTERS = 16_000_000
MAX_WHOLE_FILE_CHARACTERS = 128_000_000
TOO_DEEP = f"values are {TooDeep()}."

Keys = tuple[str | int, ...]
"""The way to a nested value, such as ("rules", 2, "name")."""


class NoIds(InputError):
    """A header or a row lacks the id's field."""


class Tree(NamedTuple):
    """One top-level value of a JSON or YAML file."""

    value: Any
    line: Callable[[Keys], int]
    """The line of a nested key, or of the nearest one above it that exists."""


def read_text(path: Path, limit: int = MAX_WHOLE_FILE_CHARACTERS) -> str:
    """A whole UTF-8 file, with any line endings as newlines, or an InputError that names the file and the cause."""
    return Source(path).text(limit, advice="")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.suffix = (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()
        self.unit = "row" if self.suffix == ".parquet" else "line"
        self.prefix = f"{path.name}, {self.unit} "
        self.needs_plain_copy = False
        """Set once a parser has made a `Spelled` or shared value, so that other files skip the copy."""

    def place(self, line: int) -> str:
        return f"{self.prefix}{line}"

    def error(self, line: int | None, cause: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self.path.name if line is None else self.place(line)}: {cause}")

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise self.error(number, f"the line is longer than {MAX_LINE_CHARACTERS:,} characters.")
                yield line

    def text(self, limit: int | None = None, advice: str = " Use JSONL, CSV or Parquet.") -> str:
        limit = limit or MAX_WHOLE_FILE_CHARACTERS
        with self.open() as file:
            text = file.read(limit + 1)
        if len(text) > limit:
            raise self.error(None, f"the file is longer than {limit:,} characters.{advice}")
        return text

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        # Universal newlines apply inside cells too, so a Windows checkout sends the same prompts as a Linux one.
        try:
            with self._opened(encoding="utf-8-sig") as file:
                yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.error(None, f"the gzip file is damaged: {error}.") from error
        except UnicodeDecodeError as error:
            raise self.error(
                self._undecodable_line(), 'the text is not UTF-8. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
            ) from error
        except OSError as error:
            raise InputError(f"{self.path}: cannot read the file: {error.strerror}.") from error

    def _opened(self, encoding: str, errors: str = "strict") -> TextIO:
        if is_gzipped(self.path):
            return gzip.open(self.path, "rt", encoding=encoding, errors=errors)
        return self.path.open(encoding=encoding, errors=errors)

    def _undecodable_line(self) -> int | None:
        with self._opened(encoding="utf-8", errors="replace") as file:
            lines = iter(partial(file.readline, MAX_LINE_CHARACTERS), "")
            return next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), None)
