import json

import anthropic
from desk import QUESTION, URL, instructions, open_ticket

TOPIC = {"type": "object", "properties": {"topic": {"enum": ["printer", "network"]}}, "required": ["topic"]}


async def answer():
    client = anthropic.Anthropic(base_url=URL, api_key="none")
    asked = {"model": "desk", "max_tokens": 80, "system": instructions(), "extra_body": {"temperature": 0}}
    messages = [
        {"role": "user", "content": "My network is down."},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "open_ticket", "input": {"topic": "network"}}],
        },
        {"role": "user", "content": QUESTION},
    ]
    tools = [{"name": "open_ticket", "input_schema": TOPIC}]
    reply = client.messages.create(**asked, messages=messages, tools=tools, tool_choice={"type": "any"})
    call = next(block for block in reply.content if block.type == "tool_use")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(open_ticket(**call.input))}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    with client.messages.stream(**asked, messages=messages) as stream:
        return "".join(stream.text_stream)
