"""What `ctx.judge` shows its model, and what it asks back."""

import re
from collections.abc import Iterable

from harness.encoding import as_text
from harness.events import CallFinished, CaseEvent

TEMPLATE = "harness/judge"
DECIDED_BY = "judge"

# The reason comes first, so that the model has written it before it decides.
VERDICT = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "verdict": {"type": "string", "enum": ["pass", "fail"]}},
    "required": ["reason", "verdict"],
    "additionalProperties": False,
}

# A server that meets <|im_end|>, <end_of_turn>, </s> or [INST] in a message may take it for the end of a turn.
_CONTROL_TOKEN = r"<(?=[|\uff5c]|/?(?:s|bos|eos|think|\w+_\w+)>|\w+\|>|</?SYS>)|\[(?=/?[A-Z_]{4,}\])"


def material(question: object, reference: object, answer: str) -> str:
    """Every line is quoted, so no text can close its own section or open another."""
    sections = {"Question": question, "Reference answer": reference, "Answer to grade": answer}
    quoted = [f"{title}:\n{_quoted(as_text(text))}" for title, text in sections.items() if text is not None]
    return "\n\n".join([*quoted, "Does the answer to grade meet the rubric?"])


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in re.sub(_CONTROL_TOKEN, r"\g<0>\\", text).splitlines())


def is_a_judgement(prompt: str | None) -> bool:
    """prompt: the templates that a call was made from."""
    return prompt == f"prompts/{TEMPLATE}"


def self_graders(events: Iterable[CaseEvent]) -> set[str]:
    """The models that both answered and judged in a case."""
    calls = [event for event in events if type(event) is CallFinished and event.kind == "chat"]
    judges = {call.model for call in calls if is_a_judgement(call.prompt)}
    return {call.model for call in calls if call.model and call.model in judges and not is_a_judgement(call.prompt)}
