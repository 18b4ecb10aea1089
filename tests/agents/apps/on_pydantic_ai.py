from desk import QUESTION, URL, instructions, open_ticket
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def answer():
    model = OpenAIChatModel("desk", provider=OpenAIProvider(base_url=f"{URL}/v1", api_key="none"))
    async with Agent(model, instructions=instructions, tools=[open_ticket]).run_stream(QUESTION) as result:
        return await result.get_output()
