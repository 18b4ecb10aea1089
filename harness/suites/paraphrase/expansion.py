"""Document expansion: at index time, a model writes other ways to ask for each document. It is given no query."""

import asyncio
from collections.abc import Iterable

from harness import Context, Exhausted, InputError
from harness.suites.paraphrase.corpus import Document

CHARACTERS_READ = 6000
_MAX_TOKENS = 600


async def expand(ctx: Context, documents: Iterable[Document]) -> dict[str, list[str]]:
    """Aliases by document. One for which the model writes nothing valid goes without, and is counted."""
    ids, tasks = zip(*((document.id, _aliases(ctx, document)) for document in documents), strict=True)
    written = dict(zip(ids, await asyncio.gather(*tasks), strict=True))
    aliases = {doc_id: found for doc_id, found in written.items() if found}
    if not aliases:
        raise InputError("The model wrote no valid aliases for any document. `harness show` has its replies.")
    ctx.score("documents_without_aliases", len(written) - len(aliases))
    ctx.artifact("aliases.json", aliases)
    return aliases


async def _aliases(ctx: Context, document: Document) -> list[str]:
    prompt = ctx.prompt("paraphrase/aliases", title=document.title, text=document.text[:CHARACTERS_READ])
    schema = ctx.schema("paraphrase/aliases")
    # The seed follows from the step, so adding a document changes no other document's call.
    with ctx.step(document.id):
        try:
            reply = await ctx.regenerate(lambda _: ctx.chat(prompt, schema=schema, max_tokens=_MAX_TOKENS))
        except Exhausted:
            return []
    return list(dict.fromkeys(alias.strip() for listed in reply.data.values() for alias in listed if alias.strip()))
