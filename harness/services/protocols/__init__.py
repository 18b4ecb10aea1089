"""The model APIs. Only this package knows what their requests and replies look like."""

import re

from harness.services.protocols.anthropic import Messages
from harness.services.protocols.base import Protocol
from harness.services.protocols.gemini import Gemini
from harness.services.protocols.openai_chat import ChatCompletions, Embeddings
from harness.services.protocols.openai_responses import Responses

CHAT = ChatCompletions()
EMBEDDINGS = Embeddings()

PROTOCOLS: dict[str, Protocol] = {protocol.name: protocol for protocol in (CHAT, Responses(), Messages(), Gemini())}
"""Those that generate, by the name that settings use."""

STORED_AS: dict[tuple[str, str], Protocol] = {
    (protocol.kind, protocol.target): protocol for protocol in (*PROTOCOLS.values(), EMBEDDINGS)
}
"""By a call's kind and target."""

ENDS_A_STREAM = re.compile(
    rb'data: ?(?:\[DONE\]|\{\s*"error")|(?:^|\n)error:'
    rb'|(?:event: ?|"type": ?")(?:error|message_stop|response\.(?:completed|incomplete|failed))["\r\n]'
)
"""Finds the last event of a stream, or an error, in any protocol."""
