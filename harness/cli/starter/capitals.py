"""Asks a model for capital cities. Put your own cases, prompt and verdicts in their place."""

from collections.abc import Mapping

from harness import Context, Suite

suite = Suite("capitals", cases="capitals.jsonl")


@suite.case
async def answer(ctx: Context, case: Mapping[str, str]) -> None:
    reply = await ctx.chat(ctx.prompt("capital", country=case["country"]), temperature=0)
    is_named = case["capital"].lower() in reply.text.lower()
    ctx.verdict("capital", expected=case["capital"], actual=reply.text, passed=is_named)
