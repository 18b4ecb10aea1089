"""The suite `paraphrase-variants`: a model words each question of a golden set in other ways. It sees no document."""

import random
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from harness import Context, Exhausted, InputError, Rejected, Suite
from harness.suites.language import NAMES, codes_in, other_language
from harness.suites.paraphrase.corpus import Document, OptionalPath, read_corpus, terms
from harness.suites.paraphrase.golden import Query, read_golden
from harness.suites.paraphrase.tables import VARIANTS, VARIANTS_EXPORTS

CHECKER = "checker"
"""The endpoint that says whether a variant still asks the question."""

Kind = Literal["paraphrase", "translation", "abbreviation"]

_MAX_TOKENS = 200
_DECOYS = 2
_NONE = "none of them"
_COMMON_SHARE = 0.1
"""A word in more of the documents than this does not give one of them away."""


def _as_code(language: str) -> str:
    if len(codes := codes_in(language)) != 1:
        raise ValueError(f"{language!r} should name one language")
    return codes[0]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    golden: Path = Field(description="The queries. Each that is alone in its group, or has none, gets variants.")
    corpus: OptionalPath = Field(None, description="The documents, to flag the variants that copy their words.")
    kinds: list[Kind] = Field(["paraphrase", "translation", "abbreviation"], min_length=1)
    languages: list[Annotated[str, AfterValidator(_as_code)]] = Field(
        ["en", "ko"], min_length=1, description="A query is translated into each of these but its own."
    )
    attempts: int = Field(3, ge=1, description="Tries before a variant is quarantined.")

    @cached_property
    def documents(self) -> dict[str, Document]:
        return read_corpus(self.corpus) if self.corpus else {}

    @cached_property
    def common_words(self) -> set[str]:
        from bm25s.stopwords import STOPWORDS_EN_PLUS

        counts = Counter(word for document in self.documents.values() for word in _words_of(document))
        most = max(2, _COMMON_SHARE * len(self.documents))
        return {*STOPWORDS_EN_PLUS, *(word for word, count in counts.items() if count > most)}


class Wanted(NamedTuple):
    kind: Kind
    lang: str | None
    """None if the query's own language is not known."""

    @property
    def name(self) -> str:
        return self.lang if self.kind == "translation" and self.lang else self.kind


def cases(settings: Settings) -> list[dict[str, Any]]:
    queries = read_golden(settings.golden, settings.documents or None)
    ids, sizes = {query.id for query in queries}, Counter(query.group for query in queries if query.group)
    found = []
    for index, query in enumerate(queries):
        is_alone = sizes[query.group or ""] <= 1 and not query.written_by
        wanted = _wanted(query, settings) if is_alone else []
        if clash := ids.intersection(f"{query.id}-{one.name}" for one in wanted):
            raise InputError(
                f"{settings.golden.name}: a variant of {query.id!r} needs the id {min(clash)!r}. Rename one."
            )
        if wanted and not query.group and query.id in sizes:
            raise InputError(f"{settings.golden.name}: {query.id!r} is also the name of a group. Give it a group.")
        found.append({"id": query.id, "query": query, "wanted": wanted, "decoys": _decoys(queries, index)})
    return found


def _wanted(query: Query, settings: Settings) -> list[Wanted]:
    own = _language_of(query, settings.languages)
    others = [lang for lang in dict.fromkeys(settings.languages) if lang != own]
    kinds = dict.fromkeys(settings.kinds)
    return [Wanted(kind, lang) for kind in kinds for lang in (others if kind == "translation" else [own])]


def _language_of(query: Query, likely: list[str]) -> str | None:
    """Its label, or else the first of the likely languages that its text fits."""
    if query.lang:
        return next((code for code, name in NAMES.items() if query.lang.split("-")[0] in (code, name.lower())), None)
    return next((code for code in likely if not other_language(query.query, [code])), None)


def _decoys(queries: list[Query], index: int) -> list[str]:
    """Nearby questions about other documents. Only nearby ones, so that a new row changes few recorded calls."""
    own = queries[index]
    nearby = queries[index + 1 : index + 20] + queries[max(index - 20, 0) : index]
    others = (other for other in nearby if set(other.expected_doc_ids).isdisjoint(own.expected_doc_ids))
    return list(dict.fromkeys(other.query for other in others if other.query != own.query))[:_DECOYS]


suite = Suite("paraphrase-variants", cases=cases, settings=Settings, summary=VARIANTS, exports=VARIANTS_EXPORTS)


@suite.case
async def vary(ctx: Context, case: dict[str, Any]) -> None:
    query: Query = case["query"]
    if not case["wanted"]:
        ctx.not_applicable("variants", message="It needs none.")
        ctx.artifact("golden.jsonl", query.as_row())
        return
    for wanted in case["wanted"]:
        ctx.plan(wanted.name, expected="kept")
    query = query.model_copy(update={"group": query.group or query.id})
    ctx.artifact("golden.jsonl", query.as_row())
    taken = [terms(query.query)]
    for wanted in case["wanted"]:
        with ctx.step(wanted.name):
            try:
                text = await _write(ctx, query, wanted, case["decoys"], taken)
            except Exhausted as rejection:
                _quarantine(ctx, query, wanted, rejection)
            else:
                taken.append(terms(text))
                _keep(ctx, query, wanted, text)


async def _write(ctx: Context, query: Query, wanted: Wanted, decoys: list[str], taken: list[list[str]]) -> str:
    async def attempt(rejection: Rejected | None) -> str:
        language = NAMES.get(wanted.lang or "")
        prompt = ctx.prompt(
            "paraphrase/variant", kind=wanted.kind, query=query.query, language=language, rejection=rejection
        )
        reply = await ctx.chat(prompt, schema=ctx.schema("paraphrase/variant"), max_tokens=_MAX_TOKENS)
        text = " ".join(reply.data["query"].split())
        _check_wording(text, query, wanted, taken)
        with ctx.step("check"):
            await _check_meaning(ctx, text, query.query, decoys)
        return text

    return await ctx.regenerate(attempt, attempts=ctx.settings.attempts)


def _check_wording(text: str, query: Query, wanted: Wanted, taken: list[list[str]]) -> None:
    if not terms(text) or not text.isprintable():
        raise Rejected("it has no words, or holds a broken character", by="wording")
    if terms(text) in taken:
        raise Rejected("it repeats another wording", output=text, by="wording")
    if wanted.kind == "abbreviation":
        # Acronyms belong to no language.
        if len(text) >= len(query.query):
            raise Rejected("it is no shorter than the question", output=text, by="wording")
    elif wanted.lang and (language := other_language(text, [wanted.lang])):
        raise Rejected(f"it is written in {language}", output=text, by="language")


async def _check_meaning(ctx: Context, text: str, question: str, decoys: list[str]) -> None:
    """The checker must pick the question out, since a weak model asked for a yes or no says yes to anything."""
    questions = [question, *decoys]
    random.Random(f"{ctx.seed} {text}").shuffle(questions)
    prompt = ctx.prompt("paraphrase/same", text=text, questions=questions, none=_NONE)
    # It copies a question into JSON. Asked for a bare letter or question, a small model picks at random.
    answer = {"question": {"type": "string", "enum": [*questions, _NONE]}}
    schema = {"type": "object", "properties": answer, "required": ["question"], "additionalProperties": False}
    cap = _MAX_TOKENS + len(max(questions, key=len).encode())
    try:
        reply = await ctx.chat(prompt, schema=schema, endpoint=CHECKER, temperature=0, max_tokens=cap)
    except Rejected as invalid:
        raise Rejected(f"the checker gave no answer. {invalid.reason}", output=text, by="checker") from None
    if reply.data["question"] != question:
        raise Rejected("it does not ask the same as the question", output=text, by="meaning")


def _keep(ctx: Context, query: Query, wanted: Wanted, text: str) -> None:
    settings: Settings = ctx.settings
    changes: dict[str, Any] = {"id": f"{query.id}-{wanted.name}", "query": text, "difficulty": None}
    changes |= {"variant": wanted.kind, "written_by": "model"}
    if wanted.kind == "translation":
        # An answer comes in the question's language, where these phrases would not be found.
        changes |= {"lang": wanted.lang, "must_contain": [], "forbidden": []}
    if settings.documents:
        in_documents = set().union(*(_words_of(settings.documents[name]) for name in query.expected_doc_ids))
        changes["copied_words"] = copied = sorted(in_documents.intersection(terms(text)) - settings.common_words)
        ctx.score("copied words", len(copied), variant=wanted.name)
    ctx.artifact("golden.jsonl", query.model_copy(update=changes).as_row())
    ctx.verdict(wanted.name, expected="kept", actual="kept", message=text)


def _quarantine(ctx: Context, query: Query, wanted: Wanted, rejection: Rejected) -> None:
    held = {"id": f"{query.id}-{wanted.name}", "query": rejection.output, "reason": rejection.reason}
    ctx.artifact("quarantine.jsonl", held)
    ctx.verdict(wanted.name, expected="kept", actual="quarantined", decided_by=rejection.by, message=rejection.reason)


def _words_of(document: Document) -> set[str]:
    return set(terms(f"{document.title}\n{document.text}"))
