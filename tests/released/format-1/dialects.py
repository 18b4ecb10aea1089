import pydantic

from harness import Endpoint, Suite

MODELS = {"gpt-4.1": "openai", "gpt-5-mini": "openai", "gpt-6-luna": "openai", "a": "vllm", "b": "ollama"}
ENDPOINTS = [Endpoint(f"e{n}", model=model, dialect=dialect) for n, (model, dialect) in enumerate(MODELS.items())]
suite = Suite("dialects", cases=[{"id": endpoint.name} for endpoint in ENDPOINTS], endpoints=ENDPOINTS)


class Odd(pydantic.BaseModel):
    tags: set[int]
    code: str = pydantic.Field(pattern=r"^\d$")


@suite.case
async def ask(ctx, case):
    tool = {"type": "function", "function": {"name": "note", "parameters": Odd.model_json_schema()}}
    await ctx.chat("schema", endpoint=case["id"], schema=Odd, seed=None, top_k=1)
    await ctx.chat("tool", endpoint=case["id"], tools=[tool], tool_choice="required")
