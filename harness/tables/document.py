"""One YAML or JSON mapping, such as a domain file, that can say where each key is."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from harness.tables.names import Fields, fold
from harness.tables.rows import TREES, read_trees
from harness.tables.source import Source
from harness.tables.tree import Tree
from harness.tables.values import plain, shown

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")


class Document:
    def __init__(self, source: Source, tree: Tree) -> None:
        self._source = source
        self._tree = tree
        self.data: dict[str, Any] = Fields(plain(tree.value))

    def place(self, *keys: str | int) -> str:
        """Such as "domain.yaml, line 7": where a nested key or index is, or else the nearest one above it."""
        value, typed = self._tree.value, []
        for key in keys:
            if isinstance(value, dict):
                if key not in value:
                    key = next((name for name in value if fold(name) == fold(str(key))), key)
                value = value.get(key)
            elif isinstance(value, list) and isinstance(key, int) and 0 <= key < len(value):
                value = value[key]
            else:
                break
            typed.append(key)
        return self._source.place(self._tree.line(tuple(typed)))

    def as_model(self, model: type[M]) -> M:
        """Validate as `read_models` does. Each problem is reported at its own line."""
        from harness.tables.validation import validate

        return validate(model, self._tree.value, self.place, from_cells=False)


def read_document(path: Path) -> Document:
    source = Source(path)
    if source.suffix not in TREES:
        raise source.error(None, "expected a .yaml or .json file.")
    match list(read_trees(source)):
        case []:
            raise source.error(None, "the file is empty.")
        case [tree] if isinstance(tree.value, dict):
            return Document(source, tree)
        case [tree]:
            raise source.error(tree.line(()), f"expected named fields, but found {shown(tree.value)}.")
        case several:
            raise source.error(several[1].line(()), "a second document starts here. Keep one.")
