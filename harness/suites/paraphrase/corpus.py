"""The documents that are searched: rows in a file, or a folder of Markdown and text."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator

from harness import InputError, read_models, read_text

SAMPLE = Path(__file__).with_name("sample")
TEXT_SUFFIXES = (".md", ".markdown", ".txt")
MAX_DOCUMENT_CHARACTERS = 16_000_000

_OTHER_NAMES = dict.fromkeys(("doc_id", "_id"), "id") | dict.fromkeys(("contents", "content", "body"), "text")
# Up to 1,000 characters, ending at a paragraph if it can, else at a space.
_PASSAGE = re.compile(r"(?=\S)(?:.{1,1000}\Z|.{250,1000}(?=\n *\n)|.{250,1000}(?=\s)|.{1000})", re.DOTALL)

# Korean attaches particles to its words, and Chinese and Japanese have no spaces.
_UNSPACED = "\uac00-\ud7a3\u3040-\u30ff\u4e00-\u9fff"
_RUNS = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")


def terms(text: str) -> list[str]:
    found = []
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [word] if word else [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
    return found


def composed(text: str) -> str:
    """macOS spells Korean file names letter by letter, and they must equal the same names as typed."""
    return unicodedata.normalize("NFC", text.strip())


Composed = Annotated[str, AfterValidator(composed)]
# `--set corpus=` means none. As a path it would be the working folder.
OptionalPath = Annotated[Path | None, BeforeValidator(lambda given: given or None)]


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
    if not path.exists():
        raise InputError(f"The corpus {path} was not found. Name a folder of documents, or a file of rows.")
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
        if file.is_file() and (text := composed(read_text(file, MAX_DOCUMENT_CHARACTERS))):
            yield Document(composed(name.as_posix()), _title(name), text)


def _title(name: Path) -> str:
    """A note often names its subject only in its file's name or its folder's. CamelCase is there whole and split."""
    whole = composed(" ".join(name.with_suffix("").parts))
    split = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", whole)
    return whole if split == whole else f"{whole} ({split})"
