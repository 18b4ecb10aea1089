"""The built-in retriever: its index-time calls, and the search call that a replay answers without an index."""

import asyncio
import hashlib
import json
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import Context, Function, InputError
from harness.suites.paraphrase.expansion import expand
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.retrievers import Ranking, read_hits

if TYPE_CHECKING:
    from harness.suites.paraphrase.settings import Settings

MODES = ("lexical", "vector", "hybrid")
ENDPOINT = "endpoint"
"""The value of the setting `embeddings` that names no local model."""

_BATCH = 32
"""The most that Text Embeddings Inference takes by default."""

Vector = Sequence[float]

_query_vector: ContextVar[Vector] = ContextVar("query_vector")
"""Goes to the index beside the call, which carries only its hash."""


class BuiltIn:
    def __init__(self, name: str, settings: Settings) -> None:
        self._settings = settings
        self._aliases: dict[str, list[str]] = {}
        self._vectors: list[Vector] = []
        # Part of every search, so that a search recorded on one index never answers for another.
        self._index = {"mode": settings.retriever}
        if settings.retriever != "lexical":
            self._index |= settings.model_dump(
                include={"embeddings", "query_prefix", "passage_prefix"}, exclude_defaults=True
            )
        label = f"built-in {settings.retriever} search of the model-written sample" if settings.is_sample else None
        self._function = Function(name, build=self._build, version=self._version, answered_by=label)

    async def search(self, ctx: Context, query: Query) -> Ranking:
        settings = self._settings
        asked: dict[str, Any] = {"query": query.query, "k": settings.depth, "index": self._index}
        if settings.answer:
            asked["with_text"] = settings.narrow
        if settings.expand:
            await ctx.shared("aliases", self._expand)
        if self._index.get("embeddings") == ENDPOINT:
            await ctx.shared("embeddings", self._embed_passages)
            [vector] = await _embed(ctx, [settings.query_prefix + query.query])
            _query_vector.set(vector)
            asked["vector"] = _digest([bytes(vector)])
        answer = await ctx.call(self._function, **asked)
        return Ranking(read_hits(answer), {name: read_hits(ids) for name, ids in answer.get("sides", {}).items()})

    async def _expand(self, ctx: Context) -> None:
        self._aliases = await expand(ctx, self._settings.documents.values())
        self._index["aliases"] = _digest([json.dumps(self._aliases).encode()])

    async def _embed_passages(self, ctx: Context) -> None:
        texts = self._prefixed(text for document in self._settings.documents.values() for text in document.passages())
        batches = await asyncio.gather(*(_embed(ctx, texts[at : at + _BATCH]) for at in range(0, len(texts), _BATCH)))
        self._vectors = [vector for batch in batches for vector in batch]
        self._index["vectors"] = _digest(bytes(vector) for batch in batches for vector in batch)

    def _prefixed(self, passages: Iterable[str]) -> list[str]:
        return [self._settings.passage_prefix + passage for passage in passages]

    def _version(self) -> str:
        code = (Path(__file__).with_name(name).read_bytes() for name in ("corpus.py", "index.py"))
        return _digest([*code, *(json.dumps(document).encode() for document in self._settings.documents.values())])

    def _build(self) -> Callable[..., object]:
        from harness.suites.paraphrase.index import Index, lexical_side, local_vector_side, vector_side

        settings = self._settings
        built = Index(list(settings.documents.values()))
        if settings.retriever != "vector":
            built.sides["lexical"] = lexical_side(built.passages)
        if self._vectors:
            built.sides["vector"] = vector_side(self._vectors, lambda _: _query_vector.get())
        elif model := self._index.get("embeddings"):
            built.sides["vector"] = local_vector_side(self._prefixed(built.passages), model, settings.query_prefix)
        if self._aliases:
            built.sides["aliases"] = built.alias_side(self._aliases)
        return lambda query, k, with_text=0, **_: built.search(query, k, with_text)


async def _embed(ctx: Context, texts: Sequence[str]) -> list[array[float]]:
    vectors = await ctx.embed(texts, endpoint="embeddings")
    try:
        return [array("f", vector) for vector in vectors]
    except TypeError:
        raise InputError("The embeddings endpoint should give one list of numbers for each text.") from None


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return f"sha256:{digest.hexdigest()[:16]}"
