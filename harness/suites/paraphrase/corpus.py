"""The documents that are searched: rows in a file, or a folder of Markdown and text."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel

from harness import InputError, read_models, read_text

TEXT_SUFFIXES = (".md", ".markdown", ".txt")
MAX_DOCUMENT_CHARACTERS = 16_000_000

_OTHER_NAMES = dict.fromkeys(("doc_id", "_id"), "id") | dict.fromkeys(("contents", "content", "body"), "text")
# Up to 1,000 characters, ending at a paragraph if it can, else at a space.
_PASSAGE = re.compile(r"(?=\S)(?:.{1,1000}\Z|.{250,1000}(?=\n *\n)|.{250,1000}(?=\s)|.{1000})", re.DOTALL)


def composed(text: str) -> str:
    """macOS spells Korean file names letter by letter, and they must equal the same names as typed."""
    return unicodedata.normalize("NFC", text.strip())


Composed = Annotated[str, AfterValidator(composed)]


class Document(NamedTuple):
    id: str
    title: str
    text: str

    def passages(self) -> list[str]:
        """Pieces that an embedding model and a prompt can hold, each under the title."""
        return [f"{self.title}\n{piece}".strip() for piece in _PASSAGE.findall(self.text) or [""]]


class _Row(BaseModel):
    id: Composed
    title: Composed | None = None
    text: Composed | None


def read_corpus(path: Path) -> dict[str, Document]:
    """In order of id, so that the order of a file or folder changes no rank. Empty documents are left out."""
    found = sorted(_in_folder(path) if path.is_dir() else _in_rows(path))
    if not any(document.text for document in found):
        wanted = f"{', '.join(TEXT_SUFFIXES)} files" if path.is_dir() else "rows with an id and a text"
        raise InputError(f"The corpus {path} has no documents. It should hold {wanted}.")
    return {document.id: document for document in found if document.title or document.text}


def _in_rows(path: Path) -> Iterator[Document]:
    for row, _ in read_models(path, _Row, aliases=_OTHER_NAMES):
        yield Document(row.id, row.title or "", row.text or "")


def _in_folder(folder: Path) -> Iterator[Document]:
    for file in folder.rglob("*"):
        name = file.relative_to(folder)
        if file.suffix.lower() not in TEXT_SUFFIXES or any(part.startswith(".") for part in name.parts):
            continue
        if file.is_file():
            yield Document(composed(name.as_posix()), "", composed(read_text(file, MAX_DOCUMENT_CHARACTERS)))
