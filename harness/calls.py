"""The one boundary to the outside world: a request goes out and a response comes back."""

from typing import Any, NamedTuple

from harness.encoding import dumps, reread, text_hash
from harness.events import CallFinished, Kind, Source

EMBEDDINGS = "POST /v1/embeddings"


class Request(NamedTuple):
    kind: Kind
    service: str
    """An alias, never a host or a path, so that a new pod or machine still matches."""
    target: str
    body: str

    def hash(self) -> str:
        return text_hash(*self)


class Response(NamedTuple):
    status: int
    body: str
    headers: dict[str, str] | None = None


class Call(NamedTuple):
    """An answered request, at its place in a case."""

    step: str
    occurrence: int
    request: Request
    response: Response
    branch: str | None = None
    prompt: str | None = None

    @classmethod
    def of(cls, event: CallFinished) -> "Call":
        request = Request(event.kind, event.name, event.target, event.request)
        response = Response(event.status_code, event.response, event.headers)
        return cls(event.step, event.occurrence, request, response, event.branch, event.prompt)

    def event(self, case_id: str, repeat: int, position: str, source: Source, **timing: Any) -> CallFinished:
        request, response = self.request, self.response
        response_hash = text_hash(str(response.status), response.body)
        from_model = request.kind == "chat" or request.target == EMBEDDINGS
        answer, usage = _answer_and_usage(response.body) if from_model else (None, {})
        return CallFinished(
            case_id=case_id,
            repeat=repeat,
            step=self.step,
            position=position,
            kind=request.kind,
            name=request.service,
            target=request.target,
            occurrence=self.occurrence,
            branch=self.branch,
            prompt=self.prompt,
            source=source,
            request_hash=request.hash(),
            request=request.body,
            status_code=response.status,
            headers=response.headers,
            response_hash=response_hash,
            response=response.body,
            outcome_hash=response_hash if answer is None else text_hash(answer),
            prompt_tokens=usage.get("prompt_tokens"),
            completion_tokens=usage.get("completion_tokens"),
            **timing,
        )


def _answer_and_usage(body: str) -> tuple[str | None, dict[str, int]]:
    try:
        reply = reread(body)
        counts = (reply.get("usage") or {}).items()
        usage = {name: count for name, count in counts if type(count) is int and 0 <= count < 1 << 31}
        if "choices" not in reply:
            return dumps([item["embedding"] for item in reply["data"]]), usage
        return dumps([_said(choice) for choice in reply["choices"]]), usage
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        # An imported call can hold any body, such as an error page.
        return None, {}


def _said(choice: dict[str, Any]) -> list[object]:
    message = choice["message"]
    tools = [call.get("function") for call in message.get("tool_calls") or ()]
    return [message.get("content"), message.get("refusal"), tools, choice.get("finish_reason")]
