"""Each estimate of `harness plan` beside the recording that follows it, on the real llama-server.

python -m tests.benchmarks.plan. It needs TEST_LLAMA_COMMAND, and TEST_DATA_DIR for the captions that it asks about.
"""

import contextlib
import json
import tempfile
import time
from pathlib import Path

import harness
from tests.llama import LlamaServer
from tests.support import need

FIRST = {"cases": 20, "draft": "Rewrite this caption: {}", "review": "Is this clear? {}", "title": "Name a topic: {}"}
EDITS = {
    "All 20 cases, from a sample of 5": {},
    "The last prompt": {"title": "Give a short title for a photograph that shows the following. {}"},
    "The first prompt, whose answer the second quotes": {"draft": "You edit captions. Keep the facts.\nRewrite: {}"},
    "20 new cases": {"cases": 40},
}
PRICES = "[tool.harness.prices]\ndefault = { input = 1, output = 4 }\n"


def suite_with(captions, cases, draft, review, title):
    suite = harness.Suite("captions", cases=[{"id": n, "text": text} for n, text in enumerate(captions[:cases])])

    @suite.case
    async def case(ctx, case):
        async def ask(step, prompt):
            with ctx.step(step):
                return (await ctx.chat(prompt, max_tokens=60, check=False)).text

        await ask("review", review.format(await ask("draft", draft.format(case["text"]))))
        ctx.verdict("titled", expected=True, actual=bool(await ask("title", title.format(case["text"]))))

    return suite


def main():
    corpus = Path(need("TEST_DATA_DIR", "the folder of public test data"), "sts-ko-en", "corpus.jsonl")
    captions = [json.loads(line)["text"] for line in corpus.read_text(encoding="utf-8").splitlines()]
    print("| Change | Calls | Tokens in | Tokens out | Seconds | Cost, cents |\n|---|---|---|---|---|---|")
    with LlamaServer() as server, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("pyproject.toml").write_text(PRICES)
        options, state = {"base_url": server.url, "concurrency": 4}, dict(FIRST)
        harness.record(suite_with(captions, **state), sample=5, **options)
        for change, edit in EDITS.items():
            state |= edit
            planned = harness.plan(suite_with(captions, **state), **options)
            began = time.perf_counter()
            paid = harness.record(suite_with(captions, **state), reuse=True, **options).paid
            pairs = [
                f"{len(planned.calls)} / {paid.calls}",
                f"{planned.total('prompt_tokens'):,} / {paid.prompt_tokens:,}",
                f"{planned.total('completion_tokens'):,} / {paid.completion_tokens:,}",
                f"{planned.seconds:.0f} / {time.perf_counter() - began:.0f}",
                f"{100 * planned.total('cost'):.2f} / {100 * paid.cost:.2f}",
            ]
            print(f"| {change} | {' | '.join(pairs)} |", flush=True)


if __name__ == "__main__":
    main()
