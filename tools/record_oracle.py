"""Records the oracle suites' shipped cassettes again. Run it from the repository's root.

    python -m tools.record_oracle           the scripted demos, and the example's golden.jsonl
    python -m tools.record_oracle --real    the small model, at HARNESS_BASE_URL

The scripted answers below are a few templates and regular expressions, with faults planted. They measure no model.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
from harness.scripted import Asked, Said, ScriptedServer
from harness.suites.oracle.example.rates import quote

EXAMPLE = Path("harness/suites/oracle/example")
YEAR = 2024
COVERS = {"Basic": "기본", "Standard": "표준", "Premium": "풀옵션"}


def generate(prompt: str, *, faults: bool) -> str:
    facts = dict(re.findall(r"^- (\w+) = (\w+)", prompt, re.MULTILINE))
    age, cover, has_box = int(facts["customer_age"]), facts["coverage_type"], facts["has_blackbox_event"] == "true"
    if "slang" in prompt:
        # A year off at first, which a second try mends.
        born = YEAR - age + (faults and age == 23 and "rejected" not in prompt)
        box = "블박 당빠 달았고요" if has_box else "블박은 없음ㅠ"
        return f"헐 방금 차 뽑음요! 나 {born % 100:02}년생~ {box}. {COVERS[cover]} 보험 얼마 깨짐?"
    if "Formal" in prompt:
        box = "장착되어 있습니다" if has_box else "없습니다"
        return f"안녕하십니까. 만 {age}세이고 차는 흰색입니다. 블랙박스는 {box}. {COVERS[cover]} 보험료를 여쭙습니다."
    if "Rambling" in prompt:
        box = "There's a dashcam in it." if has_box else "I have no dashcam."
        # Never says that there is none, and so ends in quarantine.
        box = "" if faults and not has_box and age >= 65 else box
        return f"So my brother is {age + 3} and I'm {age + 1}, no wait, {age} years old. {box} What would {cover} cost?"
    return f"{age} years old, {cover.lower()}, {'got a' if has_box else 'no'} dashcam, price?"


def extract(utterance: str) -> dict[str, object]:
    born, years = re.search(r"(\d\d)년생", utterance), re.search(r"(\d+)(세| years old)", utterance)
    age = (YEAR - int(born[1])) % 100 if born else int(years[1])
    [cover] = [name for name, korean in COVERS.items() if korean in utterance or name.lower() in utterance.lower()]
    has_box = not re.search("없|no dashcam", utterance) if re.search("블|dashcam", utterance) else "not stated"
    return {"customer_age": age, "coverage_type": cover, "has_blackbox_event": has_box}


def chatbot(utterance: str, *, faults: bool) -> dict[str, object]:
    arguments = extract(utterance)
    if faults and "년생" in utterance and arguments["customer_age"] in (20, 25, 64):
        # An extraction error: the Korean count, which is a year more.
        arguments["customer_age"] += 1
    if faults and "블박은 없" in utterance and arguments["coverage_type"] == "Basic":
        # Another: the negation is missed.
        arguments["has_blackbox_event"] = True
    age, cover, has_box = arguments.values()
    # A calculation error: no discount on Standard cover.
    is_discounted = has_box and not (faults and cover == "Standard")
    premium = quote(age, cover, "Y" if is_discounted else "N")["final_premium_amount"]
    return {"arguments": arguments, "final_value": premium}


def answer(asked: Asked, *, faults: bool = False) -> dict[str, object] | Said:
    """Plays the generator, the extractor and the system under test for the car-insurance example."""
    body = asked.body
    first, last = body["messages"][0]["content"], body["messages"][-1]["content"]
    if first.startswith("Write one message"):
        return {"utterance": generate(first, faults=faults)}
    if first.startswith("Read the user's message"):
        return extract(last)
    reply = chatbot(last, faults=faults)
    if "tools" not in body:
        return reply
    function = {"name": body["tools"][0]["function"]["name"], "arguments": json.dumps(reply["arguments"])}
    return Said({"tool_calls": [{"index": 0, "id": "call-1", "type": "function", "function": function}]}, "tool_calls")


def record(suite: str, name: str, scratch: Path, **options: object) -> str:
    cassette = scratch / f"{name}.json"
    result = harness.record(suite, cassette=cassette, store=scratch / "events.duckdb", **options)
    if result.status not in ("passed", "failed"):
        sys.exit(f"{name}: {result.status}. {result.problems}")
    print(name, result.counts, *result.answered_by)
    shutil.copy(cassette, "cassettes")
    return result.run_id


def record_scripted(scratch: Path) -> None:
    with ScriptedServer(lambda asked: answer(asked, faults=True)) as server:
        run = record("oracle-inject", "oracle-inject", scratch, base_url=server.url)
        export = ["export", run, "--artifacts", scratch, "--store", scratch / "events.duckdb"]
        subprocess.run([sys.executable, "-m", "harness", *export], check=True, capture_output=True)
        shutil.copy(scratch / "golden.jsonl", EXAMPLE)
        record("oracle-eval", "oracle-eval", scratch, base_url=server.url)


def record_real(scratch: Path) -> None:
    """Few cases, since the model runs on one core."""
    settings = {"draw": "random", "count": 8, "styles": "en-terse,ko-slang", "attempts": 2, "max_tokens": 128}
    record("oracle-inject", "oracle-inject-smollm2", scratch, settings=settings, concurrency=1, timeout=600)
    lines = (EXAMPLE / "golden.jsonl").read_text(encoding="utf-8").splitlines()
    only = [json.loads(line)["test_trace_id"] for line in lines[:12]]
    record("oracle-eval", "oracle-eval-smollm2", scratch, only=only, concurrency=1, timeout=600)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (record_real if sys.argv[1:] == ["--real"] else record_scripted)(Path(folder))
