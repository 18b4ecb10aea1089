"""The built-in index: BM25, vectors and their fusion. Only a live search imports it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import bm25s
import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness import InputError
from harness.suites.paraphrase.corpus import Document, terms

RRF_CONSTANT = 60
CANDIDATES = 100
"""How many documents each side puts forward, unless the search is deeper."""

Scores = NDArray[np.float32]
Side = Callable[[str], Scores]
"""Scores every passage for a query. Minus infinity is no match."""


def lexical_side(passages: Sequence[str]) -> Side:
    tokens = [terms(passage) for passage in passages]
    if not any(tokens):
        return lambda _: np.full(len(passages), -np.inf, np.float32)
    index = bm25s.BM25(k1=1.5, b=0.75, method="lucene")
    index.index(tokens, show_progress=False)

    def score(query: str) -> Scores:
        scores = index.get_scores_from_ids(index.get_tokens_ids(terms(query)))
        return np.where(scores > 0, scores, np.float32(-np.inf))

    return score


def vector_side(vectors: ArrayLike, embed: Callable[[str], ArrayLike]) -> Side:
    matrix = _unit(vectors)
    return lambda query: matrix @ _unit(embed(query))


def local_vector_side(passages: Sequence[str], model_name: str, query_prefix: str) -> Side:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            "A local model needs the extra `embeddings`: pip install '.[embeddings]' in the project's folder. "
            "Or use --set embeddings=endpoint."
        ) from None
    model = SentenceTransformer(model_name)
    # A tokenizer cannot be shared between threads.
    one_at_a_time = threading.Lock()

    def embed(query: str) -> Any:
        with one_at_a_time:
            return model.encode_query(query_prefix + query, show_progress_bar=False)

    vectors: Any = model.encode_document(list(passages), show_progress_bar=False)
    return vector_side(vectors, embed)


class Index:
    """Scores passages, and ranks each document by its best one."""

    def __init__(self, documents: Sequence[Document]) -> None:
        split = [document.passages() for document in documents]
        self.passages = [passage for passages in split for passage in passages]
        self.sides: dict[str, Side] = {}
        self._ids = [document.id for document in documents]
        self._bounds = np.cumsum([0, *map(len, split)])

    def alias_side(self, aliases: Mapping[str, Sequence[str]]) -> Side:
        """BM25 over a field of its own, so that aliases never dilute an exact match in the text."""
        by_document = lexical_side(["\n".join(aliases.get(doc_id, ())) for doc_id in self._ids])
        return lambda query: np.repeat(by_document(query), np.diff(self._bounds))

    def search(self, query: str, k: int, with_text: int) -> dict[str, Any]:
        """The first `with_text` hits carry their best passage, and the rest are bare ids."""
        scores = {name: side(query) for name, side in self.sides.items()}
        ranked = {name: self._best_documents(scored, max(k, CANDIDATES)) for name, scored in scores.items()}
        fused = fuse(list(ranked.values()))[:k]
        hits: list[object] = [self._ids[document] for document in fused]
        for place, document in enumerate(fused[:with_text]):
            side = next(name for name in ranked if document in ranked[name])
            start, end = self._bounds[document : document + 2]
            hits[place] = {"doc_id": hits[place], "text": self.passages[start + scores[side][start:end].argmax()]}
        if len(ranked) == 1:
            return {"hits": hits}
        return {"hits": hits, "sides": {name: [self._ids[at] for at in best[:k]] for name, best in ranked.items()}}

    def _best_documents(self, passage_scores: Scores, depth: int) -> list[int]:
        one_passage_each = len(self.passages) == len(self._ids)
        scores = passage_scores if one_passage_each else np.maximum.reduceat(passage_scores, self._bounds[:-1])
        matched = np.flatnonzero(scores > -np.inf)
        if len(matched) > depth:
            matched = matched[scores[matched] >= np.partition(scores[matched], -depth)[-depth]]
        best: list[int] = matched[np.argsort(-scores[matched], kind="stable")][:depth].tolist()
        return best


def fuse(rankings: Sequence[Sequence[int]]) -> list[int]:
    """Reciprocal rank fusion. Ties go to the earlier document."""
    totals: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, document in enumerate(ranking, 1):
            totals[document] += 1 / (RRF_CONSTANT + rank)
    return sorted(totals, key=lambda document: (-totals[document], document))


def _unit(vectors: ArrayLike) -> Scores:
    values = np.asarray(vectors, np.float32)
    if not np.isfinite(values).all():
        raise InputError("An embedding holds a value that is not a number.")
    unit: Scores = values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), np.float32(1e-12))
    return unit
