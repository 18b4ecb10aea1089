from harness import Suite

suite = Suite("split", cases=[{"id": f"c{number}"} for number in range(6)])


@suite.case
async def case(ctx, case):
    for turn in range(2):
        reply = await ctx.chat(f"say {case['id']} {turn}")
        ctx.verdict(f"turn {turn}", expected=f"SAY {case['id'].upper()} {turn}", actual=reply.text)
