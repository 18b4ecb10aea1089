"""Records the oracle suites' shipped cassettes again. Run it from the repository's root.

    python -m tools.record_oracle           the scripted demos, and the example's golden.jsonl
    python -m tools.record_oracle --real    SmolLM2-1.7B, at HARNESS_BASE_URL

The scripted answers below are a few templates and regular expressions, with faults planted. They measure no model.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import harness
from harness.scripted import Asked, Said, ScriptedServer
from harness.suites.oracle import inject
from harness.suites.oracle.example.rates import quote

EXAMPLE = Path("harness/suites/oracle/example")
YEAR = 2024
MORE_IN_ENGLISH = 6
TUNED_ON = "TC-SYN-E708B356579410-en-terse"
"""The prompts were tuned on this case, so it cannot judge them."""
COVERS = {"Basic": "기본", "Standard": "표준", "Premium": "풀옵션"}


def facts_in(prompt: str) -> list[str]:
    """The values that the generator is to state."""
    return re.findall(r"^- .*?: (.*)", prompt.rpartition("Facts:")[2], re.MULTILINE)


def generate(prompt: str, *, faults: bool) -> str:
    age, cover, has_box = facts_in(prompt)
    age, name, has_box = int(age), cover.split()[0], has_box == "yes"
    if "slang" in prompt:
        # A year off at first, which a second try mends.
        born = YEAR - age + (faults and age == 23 and "last try" not in prompt)
        box = "블박 당빠 달았고요" if has_box else "블박은 없음ㅠ"
        return f"헐 방금 차 뽑음요! 나 {born % 100:02}년생~ {box}. {COVERS[name]} 보험 얼마 깨짐?"
    if "Formal" in prompt:
        box = "장착되어 있습니다" if has_box else "없습니다"
        return f"안녕하십니까. 만 {age}세이고 차는 흰색입니다. 블랙박스는 {box}. {COVERS[name]} 보험료를 여쭙습니다."
    if "Rambling" in prompt:
        box = "There's a dashcam in it." if has_box else "I have no dashcam."
        # Never says that there is none, and so ends in quarantine.
        box = "" if faults and not has_box and age >= 65 else box
        return f"So my brother is {age + 3} and I'm {age + 1}, no wait, {age} years old. {box} What would {cover} cost?"
    return f"{age} years old, {cover.lower()}, {'got a' if has_box else 'no'} dashcam, price?"


def extract(utterance: str) -> dict[str, Any]:
    said: dict[str, Any] = dict.fromkeys(["customer_age", "coverage_type", "has_blackbox_event"], "not stated")
    if age := re.search(r"(\d+)(년생|세| years old)", utterance):
        years = (YEAR - int(age[1])) % 100 if age[2] == "년생" else int(age[1])
        said["customer_age"] = {"value": years, "quote": age[0]}
    for name, korean in COVERS.items():
        if cover := re.search(f"{name}|{korean}", utterance, re.IGNORECASE):
            said["coverage_type"] = {"value": name, "quote": cover[0]}
    if box := re.search(r"(no |a )dashcam|블\w+ \w+", utterance):
        said["has_blackbox_event"] = {"value": not re.search("없|no ", box[0]), "quote": box[0]}
    return said


def chatbot(utterance: str, *, faults: bool) -> dict[str, object]:
    arguments = {name: said["value"] for name, said in extract(utterance).items()}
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


def answer(asked: Asked, *, faults: bool = False) -> dict[str, object] | Said | str:
    """Plays the generator, the extractor and the system under test for the car-insurance example."""
    body = asked.body
    first, last = body["messages"][0]["content"], body["messages"][-1]["content"]
    if first.startswith("Write one message"):
        return {"utterance": generate(first, faults=faults)}
    if first.startswith("Find each field"):
        return extract(last.rpartition("Message: ")[2])
    if first.startswith("Style:"):
        return "yes"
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
        for name in ("golden.jsonl", "golden.checks.json"):
            shutil.copy(scratch / name, EXAMPLE)
        record("oracle-eval", "oracle-eval", scratch, base_url=server.url)


def record_real(scratch: Path) -> None:
    """Few cases, since the model runs on one core. It cannot write Korean, so only the first eight ask for that."""
    settings = {"draw": ["random"], "count": 32, "styles": ["en-terse", "ko-slang"], "attempts": 2, "audits": 3}
    ids = [case["id"] for case in inject.cases(inject.Settings(**settings))]
    only = ids[:8] + [name for name in ids[8:] if name.endswith("en-terse") and name != TUNED_ON][:MORE_IN_ENGLISH]
    slowly = {"concurrency": 1, "timeout": 1200}
    record(
        "oracle-inject", "oracle-inject-smollm2", scratch, settings=settings | {"max_tokens": 128}, only=only, **slowly
    )
    lines = (EXAMPLE / "golden.jsonl").read_text(encoding="utf-8").splitlines()
    only = [json.loads(line)["test_trace_id"] for line in lines[:6]]
    record("oracle-eval", "oracle-eval-smollm2", scratch, only=only, **slowly)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (record_real if sys.argv[1:] == ["--real"] else record_scripted)(Path(folder))
