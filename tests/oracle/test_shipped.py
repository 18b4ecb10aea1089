import json
import re
import shlex

import pytest

from harness import schema_problems
from harness.suites.oracle.oracle import EXAMPLE
from tests.oracle.conftest import exported, is_generator, message, quoted
from tests.support import ROOT
from tools.record_oracle import facts_in


def test_the_inject_demo_rebuilds_the_examples_golden_file(project):
    assert "scripted" in project.harness("demo", "oracle-inject").stdout
    project.harness("export", "demo-oracle-inject", "--artifacts", ".")
    for name in ("golden.jsonl", "golden.checks.json"):
        assert project.read(name) == (EXAMPLE / name).read_text(encoding="utf-8")


def test_the_eval_demo_tells_the_planted_faults_apart(project):
    assert "scripted" in project.harness("demo", "oracle-eval").stdout
    faults = {row["case_id"]: row["fault"] for row in project.sql("FROM oracle_faults")}

    for line in (EXAMPLE / "golden.jsonl").read_text(encoding="utf-8").splitlines():
        trace_id, _, truth = json.loads(line).values()
        age, cover, has_box = truth["expected_parsed_arguments"].values()
        misread = trace_id.endswith("ko-slang") and (age in (20, 25, 64) or (cover == "Basic" and not has_box))
        planted = {(0, 0): "none", (1, 0): "extraction", (0, 1): "calculation", (1, 1): "both"}
        assert faults[trace_id] == planted[misread, cover == "Standard" and has_box]
    assert {"extraction", "calculation"} <= set(faults.values())


@pytest.mark.parametrize("suite", ["oracle-inject", "oracle-eval"])
def test_the_real_models_recordings_replay(project, suite):
    replayed = project.harness("replay", suite, "--cassette", ROOT / f"cassettes/{suite}-smollm2.json", expect=1).stdout
    assert ", as recorded" in replayed and "answered by smollm2" in replayed


def test_the_real_models_data_set_is_the_one_that_was_read_against_its_parameters(project):
    project.harness("replay", "oracle-inject", "--cassette", ROOT / "cassettes/oracle-inject-smollm2.json", expect=1)
    kept = [record["oracle_injected_truth"]["expected_parsed_arguments"] for record in exported(project)]
    assert sorted(tuple(arguments.values()) for arguments in kept) == [
        (20, "Basic", False),
        (41, "Premium", False),
        (50, "Basic", False),
        (64, "Standard", False),
    ]


def test_the_real_server_takes_both_suites_requests(project, llama):
    inject = ("--set", "draw=random", "--set", "count=1", "--set", "attempts=1", "--set", "styles=en-terse")
    live = ("--base-url", llama.url, "--set", "max_tokens=96", "--timeout", 600)
    assert project.run("record", "oracle-inject", *inject, *live, expect=None)["status"] in ("passed", "failed")

    project.write("one.jsonl", (EXAMPLE / "golden.jsonl").read_text(encoding="utf-8").splitlines()[1])
    project.run("record", "oracle-eval", "--set", "golden=one.jsonl", *live, expect=None)
    assert project.value("SELECT fault FROM oracle_faults") in ("none", "extraction", "calculation", "both")


def parcels_model(asked):
    if is_generator(asked):
        kg, zone, express = facts_in(asked.prompt)
        return {"utterance": f"It is {kg} kg, going to {zone}, with {'' if express == 'yes' else 'no '}express"}
    if asked.prompt.startswith("Style:"):
        return "yes"
    kg, zone, express = (
        re.search(said, message(asked)) for said in (r"(\S+) kg", "domestic|europe|world", "(no )?express")
    )
    return quoted(
        weight_kg=kg and (float(kg[1]), kg[0]),
        zone=zone and (zone[0], zone[0]),
        express=express and (not express[1], express[0]),
    )


def test_the_docs_page_runs_as_written(project, server):
    server.script = parcels_model
    page, printed, calls = (ROOT / "docs/oracle.md").read_text(encoding="utf-8"), {}, []

    for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.DOTALL):
        files = re.findall(r"`(\w+\.(?:py|yaml))`", prose)
        if language in ("yaml", "python"):
            project.write(files[-1], block)
        elif language == "diff":
            project.edit(files[-1], *(line[1:] for line in block.splitlines()))
        elif language == "json":
            assert (
                schema_problems(json.loads((ROOT / "schemas/golden-record.json").read_text()), json.loads(block)) == []
            )
        for command in block.splitlines() if language == "sh" else ():
            _, *words = shlex.split(command, comments=True)
            printed[words[0]] = project.harness(*words, expect=int(command.endswith("# exits 1"))).stdout
            calls.append(len(server.asked))

    assert all(fault in printed["sql"] for fault in ("none", "extraction", "calculation", "both"))
    assert "Truths that moved" in printed["diff"]
    assert len(set(calls)) == 1
    for line in project.read("data/golden.jsonl").splitlines():
        arguments, value = json.loads(line)["oracle_injected_truth"].values()
        rate = {"domestic": 0.9, "europe": 2.1, "world": 5.2}[arguments["zone"]]
        assert value == round(3.95 + rate * arguments["weight_kg"] + 8 * arguments["express"], 2)
