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


class GodotScript:
    """A script for ScriptedServer. Tests override the method of one stage."""

    def __init__(self, *, reapplies_migrations: bool = False) -> None:
        self.reapplies_migrations = reapplies_migrations

    def __call__(self, asked: Asked):
        prompt = asked.prompt
        stage = prompt.split()[0]
        if stage in ("Review", "Decide"):
            yes, no = re.search(r"Answer (\S+) or (\S+)\.\s*\Z", prompt).groups()
            return yes if (self.review(prompt) if stage == "Review" else self.judge(prompt)) else no
        topic = re.search(r"TEST_ITEM: (.*)", prompt)[1]
        if stage == "Classify":
            return self.classify(topic)
        is_first = "DIAGNOSTIC:" not in prompt
        if target := re.search(r"TARGET_VERSION: Godot (\d)( and)?", prompt):
            return {"code": self.code(topic, "common" if target[2] else f"godot{target[1]}", is_first)}
        table, is_positive = prompt.split()[2], "NEGATIVE_TEST_ITEM" not in prompt
        version = "4" if "doc_version names Godot 4" in prompt else "3 and 4" if "3 and Godot 4" in prompt else "3"
        return self.record(topic, table, version, is_positive, is_first)

    def classify(self, topic):
        answers = ANSWERS[topic]
        return {
            "syntax_scope": "common" if "common" in answers else "separate",
            "label": topic,
            "reason": "Both versions spell it alike." if "common" in answers else "The versions spell it differently.",
            "godot3_focus": f"Focus on {answers['source']}.",
            "godot4_focus": f"Focus on {answers['target']}.",
        }

    def code(self, topic, name, is_first):
        answers = ANSWERS[topic]
        return (is_first and answers.get("wrong", {}).get(name)) or answers.get(name) or answers["common"]

    def review(self, prompt):
        return True

    def record(self, topic, table, version, is_positive, is_first):
        answers = ANSWERS[topic]
        record = _RECORDS[table](topic, answers["source"], answers["target"], version)
        return record | answers.get("wrong", {}).get(table, {}) if is_positive and is_first else record

    def judge(self, prompt):
        """Knows which item each script belongs to, and sees only what a model would see."""
        record, target, code = re.search(
            r"RECORD:\n(.*?)\n\nCODE \((.*?)\):\n(.*)\n\nIt applies", prompt, re.S
        ).groups()
        record = json.loads(record)
        topic, answers = next((topic, answers) for topic, answers in ANSWERS.items() if code in answers.values())
        if "chunk_id" in record:
            return record["heading"] == topic and record["doc_version"][0] in target
        rules = record.get("validator_rules", {})
        change = [record.get("source_api", rules.get("before_code")), record.get("target_api", rules.get("after_code"))]
        return change == [answers["source"], answers["target"]] and (target == "Godot 3" or self.reapplies_migrations)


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
        "change_type": "unchanged" if source == target else "replaced",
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
        "severity": "info" if source == target else "error",
        "validator_rules": {
            "required_when_seen_in_code": [source],
            "before_code": source,
            "after_code": target,
            "reject_when_seen_in_code": [],
        },
    }


_RECORDS = {"docs_chunks": _docs_chunk, "api_mapping": _api_mapping, "label_prototypes": _label_prototype}
