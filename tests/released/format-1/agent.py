"""The suite behind the files in this folder. Every answer in them is scripted."""

import asyncio
import os

import httpx

from harness import Suite

URL = os.environ.get("SERVER", "http://127.0.0.1:9")
KEY = os.environ.get("SHOP_TOKEN", "")
TOOLS = [{"type": "function", "function": {"name": "weather"}}]

suite = Suite("agent", cases=[{"id": name} for name in ("chat", "tools", "client", "captured", "others")])


def asking(text, **fields):
    return {"model": "scripted", "messages": [{"role": "user", "content": text}], **fields}


async def chat(ctx):
    twins = await asyncio.gather(ctx.chat("draw"), ctx.chat("draw"))
    ctx.artifact("twins.json", [reply.text for reply in twins])
    ctx.verdict("choice", expected="yes", actual=(await ctx.chat("yes?", choices=["yes", "no"])).text)
    ctx.score("length", len((await ctx.embed(["word"]))[0]))
    ctx.verdict("other model", expected="HELLO", actual=(await ctx.chat("hello", model="large")).text)


async def tools(ctx):
    first = await ctx.chat("weather?", tools=TOOLS)
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "mild"}
    ctx.verdict("told", expected="\nMILD", actual=(await ctx.chat([first.message, result], tools=TOOLS)).text)


async def client(ctx):
    async with ctx.http_client() as own:
        whole = await own.post("http://harness.invalid/v1/chat/completions", json=asking("whole"))
        ctx.artifact("id.txt", whole.json()["id"])
        other = await own.post("http://harness.invalid/v1/responses", json={"model": "scripted", "input": "hi"})
        ctx.verdict("responses", expected="resp_1", actual=other.json()["id"])


async def captured(ctx):
    with ctx.capture():
        chunks = httpx.post(f"{URL}/v1/chat/completions", json=asking("streamed", stream=True))
        ctx.verdict("stream", expected=True, actual="[DONE]" in chunks.text)
        message = httpx.post(f"{URL}/v1/messages", json=asking("whole", max_tokens=9))
        ctx.verdict("messages", expected="Hello.", actual=message.json()["content"][0]["text"])
        events = httpx.post(f"{URL}/v1/messages", json=asking("streamed", max_tokens=9, stream=True))
        ctx.artifact("events.txt", events.text)


async def others(ctx):
    with ctx.step("web"):
        page = await ctx.http("POST", f"{URL}/price?api_key={KEY}", json={"item": "tea", "note": f"key {KEY}"})
        ctx.verdict("price", expected=3, actual=page.json()["price"], message=KEY)
    ctx.verdict("tool", expected="hi\n", actual=(await ctx.exec("echo", ["hi"])).stdout)
    ctx.verdict("function", expected=4, actual=await ctx.call(sum, [1, 2]))


@suite.case
async def case(ctx, case):
    await globals()[case["id"]](ctx)
