"""A user's own retriever: a function, an HTTP endpoint or a command."""

from harness import Backend, BackendError, Context, InputError
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.hits import Ranking, read_hits

_EXAMPLE = "cmd:kebab search --json --k {k} -- {query}"


class External:
    def __init__(self, name: str, spec: str, k: int) -> None:
        self._k = k
        self._reads_stdin = spec.startswith("cmd:") and "{query}" not in spec
        try:
            self._backend = Backend(name, spec)
        except InputError as error:
            raise InputError(
                f"{error} For example: '{_EXAMPLE}'. It can also be lexical, vector, hybrid or trec:FILE."
            ) from None

    async def search(self, ctx: Context, query: Query) -> Ranking:
        try:
            return Ranking(read_hits(await self._backend.ask(ctx, {"query": query.query, "k": self._k})))
        except BackendError as error:
            advice = (
                f"\nThe query went to its stdin. To pass it as an argument: '{_EXAMPLE}'" if self._reads_stdin else ""
            )
            raise InputError(f"The search failed: {error}{advice}") from None
