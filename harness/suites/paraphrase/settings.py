"""The suite's settings, and what a run builds from them."""

from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from harness.suites.paraphrase.builtin import MODES, BuiltIn
from harness.suites.paraphrase.corpus import SAMPLE, Document, OptionalPath, read_corpus
from harness.suites.paraphrase.golden import Query, read_golden
from harness.suites.paraphrase.retrievers import External, TrecRun

_SERVICE = "retriever"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    golden: OptionalPath = Field(None, description="The queries. By default, the model-written sample.")
    corpus: OptionalPath = Field(None, description="Rows of documents, or a folder of Markdown and text.")
    retriever: str = Field("lexical", description="lexical, vector, hybrid, trec:FILE, a URL, cmd:... or FILE.py:NAME.")
    narrow: PositiveInt = Field(10, description="How many hits a user sees.")
    pool: PositiveInt = Field(50, description="How many hits a reranker could choose from.")
    k: PositiveInt | None = Field(None, description="How many hits to ask for. By default, the pool.")
    embeddings: str = Field("", description="`endpoint`, or the name or folder of a sentence-transformers model.")
    query_prefix: str = Field("", description="Goes before a query that is embedded.")
    passage_prefix: str = Field("", description="Goes before a passage that is embedded.")
    expand: bool = Field(False, description="Have the model write aliases for each document at index time.")
    answer: bool = Field(False, description="Have the model answer each query from its hits.")

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.depth < self.pool:
            raise ValueError(
                f"k={self.k} is below the pool of {self.pool}, so a document that is only ranked low (A) would look "
                f"missing (B). Use k={self.pool} or more, or a smaller pool"
            )
        if self.pool <= self.narrow:
            raise ValueError(f"pool={self.pool} must be above narrow={self.narrow}, or nothing could be MisRanked (A)")
        if self.corpus and not self.golden:
            raise ValueError("a corpus needs its queries: --set golden=FILE")
        if self.retriever in MODES and self.golden and not self.corpus:
            raise ValueError(
                f"the {self.retriever} retriever needs --set corpus=PATH. Or name your own with --set retriever="
            )
        if self.retriever in ("vector", "hybrid") and not self.embeddings:
            raise ValueError(
                f"the {self.retriever} retriever needs --set embeddings=endpoint, or the name of a local model such as "
                "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
            )
        if self.expand and self.retriever not in MODES:
            raise ValueError(
                "expand=true adds to the built-in index. For your own retriever, `harness record paraphrase-expand` "
                "writes an expanded corpus to index"
            )
        return self

    @property
    def depth(self) -> int:
        return self.k or self.pool

    @property
    def is_sample(self) -> bool:
        return self.golden is None

    @cached_property
    def documents(self) -> dict[str, Document]:
        """Empty if the corpus is not known."""
        path = SAMPLE / "corpus.jsonl" if self.is_sample else self.corpus
        return read_corpus(path) if path else {}

    @cached_property
    def queries(self) -> list[Query]:
        # Recorded searches replay without their corpus. A live one reports its absence.
        is_absent = self.retriever in MODES and self.corpus is not None and not self.corpus.exists()
        return read_golden(self.golden or SAMPLE / "golden.yaml", None if is_absent else self.documents or None)

    @cached_property
    def searcher(self) -> BuiltIn | TrecRun | External:
        if self.retriever in MODES:
            return BuiltIn(_SERVICE, self)
        if self.retriever.startswith("trec:"):
            return TrecRun(_SERVICE, Path(self.retriever.removeprefix("trec:")).expanduser(), self.depth)
        return External(_SERVICE, self.retriever, self.depth)
