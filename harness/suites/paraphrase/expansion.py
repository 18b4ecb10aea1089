"""Document expansion: at index time, a model writes other ways to ask for each document. It is given no query.

`expand` serves the built-in index. The suite `paraphrase-expand` exports the corpus for a user's own retriever.
"""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from harness import Context, Exhausted, InputError, Suite
from harness.suites.paraphrase.corpus import SAMPLE, Document, OptionalPath, read_corpus
from harness.suites.paraphrase.tables import EXPANSION

CHARACTERS_READ = 6000
_MAX_TOKENS = 600


async def expand(ctx: Context, documents: Iterable[Document]) -> dict[str, list[str]]:
    """Aliases by document. One for which the model writes nothing valid goes without, and is counted."""

    async def for_one(document: Document) -> tuple[str, list[str]]:
        # The seed follows from the step, so adding a document changes no other document's call.
        with ctx.step(document.id):
            return document.id, await _aliases(ctx, document)

    written = await asyncio.gather(*map(for_one, documents))
    aliases = {doc_id: found for doc_id, found in written if found}
    if not aliases:
        raise InputError("The model wrote no valid aliases for any document. `harness show` has its replies.")
    ctx.score("documents_without_aliases", len(written) - len(aliases))
    ctx.artifact("aliases.json", aliases)
    return aliases


async def _aliases(ctx: Context, document: Document) -> list[str]:
    prompt = ctx.prompt("paraphrase/aliases", title=document.title, text=document.text[:CHARACTERS_READ])
    schema = ctx.schema("paraphrase/aliases")
    try:
        reply = await ctx.regenerate(lambda _: ctx.chat(prompt, schema=schema, max_tokens=_MAX_TOKENS))
    except Exhausted:
        return []
    return list(dict.fromkeys(alias.strip() for listed in reply.data.values() for alias in listed if alias.strip()))


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    corpus: OptionalPath = Field(None, description="Rows of documents, or a folder. By default, the sample.")
    inline: bool = Field(True, description="Add the aliases to each document's text, as well as in their own field.")

    @property
    def source(self) -> Path:
        return self.corpus or SAMPLE / "corpus.jsonl"


def cases(settings: Settings) -> list[dict[str, Any]]:
    return [{"id": document.id, "document": document} for document in read_corpus(settings.source).values()]


suite = Suite("paraphrase-expand", cases=cases, settings=Settings, summary=EXPANSION)


@suite.case
async def export_document(ctx: Context, case: dict[str, Any]) -> None:
    """One without aliases fails and is exported all the same, since an index that lacks it would find less."""
    document: Document = case["document"]
    ctx.plan("aliases", expected="written")
    aliases = await _aliases(ctx, document)
    ctx.verdict("aliases", expected="written", actual="written" if aliases else "none")
    ctx.score("aliases", len(aliases))
    text = "\n".join([document.text, "", *aliases]).strip() if ctx.settings.inline else document.text
    ctx.artifact(
        "expanded-corpus.jsonl", {"id": document.id, "title": document.title, "text": text, "aliases": aliases}
    )
    if ctx.settings.inline and ctx.settings.source.is_dir():
        ctx.artifact(f"expanded-corpus/{document.id}", text + "\n")
