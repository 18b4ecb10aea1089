"""Embeddings travel in Base64 where a server can, and the same numbers come back."""

import base64
import struct

import pytest

import harness
from harness.scripted import Raw
from tests.support import suite_of

# A key's shape stands in it by chance.
PACKED = "AAAA" * 130 + "AAA+AIza" + "B" * 40
VECTOR = list(struct.unpack("<106f", base64.b64decode(PACKED)[:424]))


def embeds(asked):
    packed = base64.b64encode(struct.pack("<106f", *VECTOR)).decode()
    return Raw(200, {"data": [{"embedding": packed if asked.body.get("encoding_format") == "base64" else VECTOR}]})


def refuses(asked):
    if asked.body.get("encoding_format") == "base64":
        return Raw(400, {"error": {"message": "encoding_format must be 'float'"}})
    return embeds(asked)


@pytest.mark.parametrize(("script", "requests"), [(embeds, 3), (refuses, 4)])
def test_the_same_numbers_come_back_live_and_replayed(project, server, script, requests):
    async def case(ctx, _):
        ctx.verdict("numbers", expected=[VECTOR], actual=await ctx.embed(["a"]))

    server.script = script
    assert harness.record(suite_of(case, cases=3), concurrency=1).status == "passed"
    assert (len(server.asked), server.asked[0].body["encoding_format"]) == (requests, "base64")
    assert project.value("SELECT count(*) FROM attempts WHERE NOT answered") == 0
    assert harness.replay(suite_of(case, cases=3)).reproduced


def test_text_that_is_no_vector_is_an_invalid_reply(project, server):
    async def case(ctx, _):
        await ctx.embed(["a"])

    server.script = lambda _: Raw(200, {"data": [{"embedding": "AAA="}]})
    assert harness.record(suite_of(case)).status == "failed"
    assert "not 32-bit numbers" in project.value("SELECT message FROM cases")
