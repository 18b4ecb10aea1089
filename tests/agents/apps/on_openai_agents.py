from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from desk import QUESTION, URL, instructions, open_ticket
from openai import AsyncOpenAI

set_tracing_disabled(True)


async def answer():
    model = OpenAIResponsesModel("desk", AsyncOpenAI(base_url=f"{URL}/v1", api_key="none"))
    agent = Agent("desk", instructions=instructions(), model=model, tools=[function_tool(open_ticket)])
    return (await Runner.run(agent, QUESTION)).final_output
