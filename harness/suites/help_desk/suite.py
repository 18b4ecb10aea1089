"""Checks that the agent quotes the ticket that it has just opened, in a replay too."""

from harness import Context, Suite
from harness.suites.help_desk.agent import HelpDesk

suite = Suite("help-desk", cases=[{"id": "printer", "question": "My printer is on fire."}])


@suite.case
async def quotes_its_ticket(ctx: Context, case: dict[str, str]) -> None:
    desk = HelpDesk("http://model.invalid/v1")
    with ctx.capture("default"):
        said = await desk.answer(case["question"])
    ctx.verdict("opens one ticket", expected=1, actual=len(desk.tickets))
    ctx.verdict("quotes its id", expected=True, actual=any(ticket in said for ticket in desk.tickets))
