"""A tool-calling agent that knows nothing of the harness. No two of its runs send the same request."""

import json
import uuid
from datetime import datetime
from typing import Any

import httpx

_TOPIC = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}
_TOOLS = [{"type": "function", "function": {"name": "open_ticket", "parameters": _TOPIC}}]
_MOST_TURNS = 4


class HelpDesk:
    def __init__(self, url: str) -> None:
        self.tickets: list[str] = []
        self._url = url

    def open_ticket(self, topic: str) -> dict[str, str]:
        self.tickets.append(str(uuid.uuid4()))
        return {"ticket": self.tickets[-1], "topic": topic, "opened_at": datetime.now().astimezone().isoformat()}

    async def answer(self, question: str) -> str:
        system = f"You run a help desk. Open a ticket, and give its id. Today is {datetime.now():%A, %B %d, %Y}."
        messages: list[Any] = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        async with httpx.AsyncClient(base_url=self._url) as client:
            for _ in range(_MOST_TURNS):
                reply = await client.post("chat/completions", json={"messages": messages, "tools": _TOOLS})
                messages.append(said := reply.raise_for_status().json()["choices"][0]["message"])
                if not said.get("tool_calls"):
                    return str(said["content"])
                for call in said["tool_calls"]:
                    result = self.open_ticket(**json.loads(call["function"]["arguments"]))
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
        return "I could not finish."
