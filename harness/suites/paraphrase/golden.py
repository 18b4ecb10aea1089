"""The golden set: queries, the documents that they should find, and the groups that ask one thing."""

from collections.abc import Collection, Container
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from harness import InputError, read_models
from harness.suites.paraphrase.corpus import Composed

_IDS = ("expected_doc_ids", "expected_chunk_ids")
_GENERATED = {"variant", "written_by", "copied_words"}
"""Nobody types these, so a column with a name like theirs is no misspelling."""

Texts = Annotated[list[Composed], AfterValidator(lambda texts: list(dict.fromkeys(filter(None, texts))))]
Label = Annotated[Composed | None, AfterValidator(lambda label: label or None)]


class Query(BaseModel):
    """One row of a golden set."""

    model_config = ConfigDict(frozen=True, extra="allow", str_strip_whitespace=True)

    id: str
    query: str = Field(min_length=1)
    lang: Annotated[Label, AfterValidator(lambda lang: lang and lang.lower())] = None
    group: Label = Field(None, description="Wordings of one question share a group, and expect the same documents.")
    expected_doc_ids: Texts = []
    expected_chunk_ids: Texts = []
    must_contain: Texts = Field([], description="An answer must hold each of these.")
    forbidden: Texts = Field([], description="An answer must hold none of these.")
    difficulty: Label = None
    variant: Label = Field(None, description="How it differs from its group's first wording, such as translation.")
    written_by: Label = Field(None, description="`model` for a generated variant.")
    copied_words: Texts = Field([], description="The words of a variant that give its document away.")

    def as_row(self) -> dict[str, Any]:
        return self.model_dump(include=set(Query.model_fields), exclude_defaults=True)

    @property
    def phrases(self) -> int:
        """How many phrases an answer is checked for."""
        return len(self.must_contain) + len(self.forbidden)

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspelt_fields(cls, row: dict[str, Any]) -> dict[str, Any]:
        # A column of notes is harmless, but `expected_docs` would leave the query unlabelled unnoticed.
        for name in sorted(row.keys() - cls.model_fields.keys()):
            if close := get_close_matches(
                name.lower(), cls.model_fields.keys() - row.keys() - _GENERATED, 1, cutoff=0.65
            ):
                raise ValueError(f"unknown field {name!r}. Did you mean {close[0]!r}?")
        return row


def read_golden(path: Path, corpus: Collection[str] | None) -> list[Query]:
    """`corpus` holds the ids of the documents, if they are known."""
    queries = []
    first_members: dict[str, tuple[Query, str]] = {}
    for query, place in read_models(path, Query):
        if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
            _refuse_comma_lists(query, place, corpus or ())
        if corpus is not None:
            _refuse_unknown_documents(query, place, corpus)
        if query.group:
            first, first_place = first_members.setdefault(query.group, (query, place))
            if set(query.expected_doc_ids) != set(first.expected_doc_ids):
                raise InputError(
                    f"{place}: {query.id!r} expects {query.expected_doc_ids}, but {first.id!r} ({first_place}) expects "
                    f"{first.expected_doc_ids}. The wordings in the group {query.group!r} must expect the same."
                )
        queries.append(query)
    if not queries:
        raise InputError(f"{path.name} has no queries.")
    return queries


def _refuse_comma_lists(query: Query, place: str, corpus: Container[str]) -> None:
    for field in _IDS:
        ids = getattr(query, field)
        if len(ids) == 1 and "," in ids[0] and ids[0] not in corpus:
            raise InputError(
                f"{place}: {field}: {ids[0]!r} could be one id or several. "
                "Write several as a|b. For one id with a comma, use YAML or JSONL."
            )


def _refuse_unknown_documents(query: Query, place: str, corpus: Collection[str]) -> None:
    for expected in query.expected_doc_ids:
        if expected not in corpus:
            close = get_close_matches(expected, corpus, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its ids look like {min(corpus)!r}."
            raise InputError(f"{place}: the corpus has no document {expected!r}. {hint}")
