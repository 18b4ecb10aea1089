from agent import answer

from harness import Suite
from harness.match import Contains, ToolCalls

cases = [
    {"id": "shipped", "question": "Where is order 17?", "number": 17},
    {"id": "cancelled", "question": "Has order 23 left yet?", "number": 23},
    {"id": "delayed", "question": "When does order 42 come?", "number": 42},
]
suite = Suite("orders", cases=cases)


@suite.case
async def answers(ctx, case):
    with ctx.capture():
        said = answer(case["question"])
    ctx.verdict("looks it up", expected=ToolCalls([("find_order", {"number": case["number"]})]), actual=ctx.tool_calls)
    ctx.verdict("gives its status", expected=Contains(case["id"]), actual=said)
