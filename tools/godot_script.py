"""Answers the godot suite's prompts from godot_answers.yaml, in a model's place."""

import json
import re
from pathlib import Path

import yaml

from harness.scripted import Asked
from harness.suites.godot.items import SHIPPED, read_items

_TOPICS = {item.id: item.topic for item in read_items(SHIPPED)}
ANSWERS = {
    _TOPICS[item_id]: answers
    for item_id, answers in yaml.safe_load(Path(__file__).with_name("godot_answers.yaml").read_text("utf-8")).items()
}
"""By topic."""

_UNRELATED_CHANGE = {"source": "stepify()", "target": "snapped()"}
"""For a common item, which has none of its own."""


class GodotScript:
    """A script for ScriptedServer. Tests override the method of one stage."""

    def __init__(self, *, reapplies_migrations: bool = False) -> None:
        self.reapplies_migrations = reapplies_migrations
        self.answers = ANSWERS

    def __call__(self, asked: Asked):
        prompt = asked.prompt
        stage = prompt.split()[0]
        if "Say in one sentence" in prompt:
            return "Scripted: it must do the task."
        if stage in ("Review", "Decide"):
            yes, no = re.search(r"Answer (\S+) or (\S+)\.\s*\Z", prompt).groups()
            return yes if (self.review(prompt) if stage == "Review" else self.judge(prompt)) else no
        topic = re.findall(r"^Task: (.*)", prompt, re.M)[-1]
        if stage == "Classify":
            return self.classify(topic)
        is_first = "Avoid this error" not in prompt
        version = " and ".join(re.findall(r"\d", re.search(r"^Version: .*", prompt, re.M)[0]))
        if "GDScript file" in prompt:
            return {"code": self.code(topic, "common" if "and" in version else f"godot{version}", is_first)}
        record = self.record(topic, prompt.split()[2], version, " code:\n" in prompt, is_first)
        return _asked_for(record, asked.body["response_format"]["json_schema"]["schema"])

    def classify(self, topic):
        answers = self.answers[topic]
        return {
            "syntax_scope": "common" if "common" in answers else "separate",
            "label": topic,
            "reason": "Both versions spell it alike." if "common" in answers else "The versions spell it differently.",
            "godot3_focus": f"Focus on {answers['source']}.",
            "godot4_focus": f"Focus on {answers['target']}.",
        }

    def code(self, topic, name, is_first):
        answers = self.answers[topic]
        return (is_first and answers.get("wrong", {}).get(name)) or answers.get(name) or answers["common"]

    def review(self, prompt):
        return True

    def record(self, topic, table, version, is_positive, is_first):
        answers = self.answers[topic]
        change = _UNRELATED_CHANGE if "common" in answers and table != "docs_chunks" else answers
        record = _RECORDS[table](topic, change["source"], change["target"], version)
        return record | answers.get("wrong", {}).get(table, {}) if is_positive and is_first else record

    def judge(self, prompt):
        """Knows which item each script belongs to, and sees only what a model would see."""
        record, target, code = re.search(
            r"RECORD:\n(.*?)\n\nCODE \((.*?)\):\n(.*\n)\nIt applies", prompt, re.S
        ).groups()
        record = json.loads(record)
        topic, answers = next((topic, answers) for topic, answers in self.answers.items() if code in answers.values())
        if "chunk_id" in record:
            return record["heading"] == topic and record["doc_version"][0] in target
        rules = record.get("validator_rules", {})
        change = [record.get("source_api", rules.get("before_code")), record.get("target_api", rules.get("after_code"))]
        return change == [answers["source"], answers["target"]] and (target == "Godot 3" or self.reapplies_migrations)


def _asked_for(record, schema):
    """Without the table's fields that the suite fills in. Any other stays, for the schema to refuse."""
    return {
        name: _asked_for(value, schema["properties"][name]) if name == "validator_rules" else value
        for name, value in record.items()
        if name in schema["properties"] or name not in _FIELDS
    }


def _docs_chunk(topic, source, target, version):
    symbol = target if version == "4" else source
    content = f"{topic}. The script does this with {symbol}."
    return {
        "chunk_id": "chunk-1",
        "doc_version": version,
        "source_url": "",
        "source_file": "",
        "source_sha256": "",
        "doc_type": "example",
        "symbol": symbol,
        "section_path": ["Scripting"],
        "heading": topic,
        "content": content,
        "code_blocks": [],
        "language_tags": ["gdscript"],
        "godot_version_tags": version.split(" and "),
        "api_symbols": [symbol],
        "token_count": len(content.split()),
        "metadata": {"author": "scripted"},
    }


def _api_mapping(topic, source, target, _):
    return {
        "mapping_id": "mapping-1",
        "source_api": source,
        "target_api": target,
        "change_type": "replaced",
        "godot_from": "3",
        "godot_to": "4",
        "confidence": "high",
        "evidence_chunk_ids": [],
        "match_terms": [source],
        "notes": f"Scripted: {topic}.",
        "negative_patterns": [],
    }


def _label_prototype(topic, source, target, _):
    return {
        "prototype_id": "prototype-1",
        "label": "scripted",
        "task_type": "migration",
        "input_pattern": source,
        "expected_finding": f"{topic}.",
        "recommended_action": f"In Godot 4, use {target}.",
        "evidence_mapping_ids": [],
        "evidence_chunk_ids": [],
        "severity": "error",
        "validator_rules": {
            "required_when_seen_in_code": [source],
            "before_code": source,
            "after_code": target,
            "reject_when_seen_in_code": [],
        },
    }


_RECORDS = {"docs_chunks": _docs_chunk, "api_mapping": _api_mapping, "label_prototypes": _label_prototype}
_FIELDS = {"reject_when_seen_in_code", *(name for make in _RECORDS.values() for name in make("", "", "", ""))}
