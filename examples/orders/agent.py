"""An agent that answers questions about orders. It knows nothing of the harness."""

import json
import sys
from datetime import date

from openai import OpenAI

ORDERS = {17: "shipped", 23: "cancelled", 42: "delayed"}
NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": NUMBER}}]


def answer(question):
    system = f"You answer questions about orders. Always look the order up. Today is {date.today()}."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    with OpenAI() as client:
        for _ in range(5):
            said = client.chat.completions.create(model="scripted", messages=messages, tools=TOOLS).choices[0].message
            if not said.tool_calls:
                return said.content
            messages.append(said.to_dict())
            for call in said.tool_calls:
                status = ORDERS.get(json.loads(call.function.arguments)["number"], "unknown")
                messages.append({"role": "tool", "tool_call_id": call.id, "content": status})
    return "I could not finish."


if __name__ == "__main__":
    print(answer(sys.argv[1]))
