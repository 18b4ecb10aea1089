"""The workload: each case is one chat call (1 KB prompt, 500 B reply) and an exact-match verdict.

Run as a module, this is its scripted server: python -m tests.benchmarks.workload PORT [LATENCY [PAUSE]]
Both are seconds: before a reply, and after a stream's first event.
"""

import asyncio
import json
import random
import re
import string
import sys

# Made-up words at Zipf frequencies compress about as English does.
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(2, 9))) for _ in range(5000)]
_POOL = [word for rank, word in enumerate(_WORDS, 1) for _ in range(5000 // rank)]


def text(seed, size):
    return " ".join(random.Random(seed).choices(_POOL, k=size // 3))[:size].strip()


def write_cases(path, count, prompt_bytes=1000):
    with path.open("w") as file:
        for number in range(count):
            case = {"id": f"c{number}", "input": f"case-{number} {text(-number - 1, prompt_bytes)}"}
            print(json.dumps(case | {"target": text(number, 500)}), file=file)


SUITE = """
from harness import Suite

suite = Suite("workload", cases="cases.jsonl")

@suite.case
async def case(ctx, case):
    reply = await ctx.chat(case["input"])
    ctx.verdict("exact", expected=case["target"], actual=reply.text)
"""

_HEAD = {"id": "chatcmpl-0", "created": 1, "model": "scripted"}
_USAGE = {"prompt_tokens": 250, "completion_tokens": 125, "total_tokens": 375}
_CHUNK = json.dumps(_HEAD | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "%s"}}]})


def respond(request):
    number = re.search(rb"case-(\d+)", request)
    if number is None:
        return "application/json", json.dumps({"data": [{"id": "scripted", "owned_by": "scripted"}]})
    reply = text(int(number[1]), 500)
    if not re.search(rb'"stream": ?true', request):
        choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        return "application/json", json.dumps(
            _HEAD | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}
        )
    # A word an event, as a model server streams.
    events = [_CHUNK % word for word in re.findall(r" ?\w+", reply)]
    events.append(json.dumps(_HEAD | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}))
    events += [json.dumps(_HEAD | {"choices": [], "usage": _USAGE}), "[DONE]"]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in events)


async def serve(port, latency=0, pause=0):
    async def connection(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                due = asyncio.get_running_loop().time() + latency
                length = re.search(rb"content-length: *(\d+)", head, re.IGNORECASE)
                kind, body = respond(await reader.readexactly(int(length[1])) if length else b"")
                await asyncio.sleep(due - asyncio.get_running_loop().time())
                reply = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
                if pause and b"\n\n" in reply:
                    first, gap, reply = reply.partition(b"\n\n")
                    writer.write(first + gap)
                    await asyncio.sleep(pause)
                writer.write(reply)
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    server = await asyncio.start_server(connection, "127.0.0.1", port, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), *map(float, sys.argv[2:])))
