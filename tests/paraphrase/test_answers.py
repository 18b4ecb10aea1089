"""Answers from hits, by a scripted model."""

from harness.scripted import Raw, Said

CORPUS = [{"id": name, "text": f"The {name} passage."} for name in ("right", "wrong", "low")]


def golden(**groups):
    checks = {"expected_doc_ids": ["right"], "must_contain": ["borrow"], "forbidden": ["collector"]}
    return [
        {"id": f"{group}-{number}", "query": query, "group": group} | checks
        for group, queries in groups.items()
        for number, query in enumerate(queries)
    ]


def record(bench, rows, expect, **settings):
    bench.rows("golden.jsonl", rows)
    bench.rows("corpus.jsonl", CORPUS)
    retriever = bench.run_file({row["id"]: ["right", "wrong", "low"] for row in rows})
    given = {"golden": "golden.jsonl", "corpus": "corpus.jsonl", "retriever": retriever, "narrow": 2, "answer": True}
    return bench.record("--concurrency", "1", **given | settings, expect=expect)


def test_answers_are_checked_and_compared_within_groups(bench, project, server):
    def script(asked):
        said = asked.prompt.rpartition("Question: ")[2]
        return Said({"content": "borrow"}, "length") if said == "cut" else said

    server.script = script
    rows = golden(good=["Borrow it", "borrowed"], mixed=["borrow", "borrow a collector"], bad=["no", "cut"])
    record(bench, [*rows, {"id": "unchecked", "query": "q", "group": "unchecked"}], 1)
    report = bench.report()
    assert {group["group"]: group["answers"] for group in report["by_group"]} == {
        "good": "consistent",
        "mixed": "mixed",
        "bad": "all wrong",
        "unchecked": None,
    }
    assert (report["answered"], report["answers_consistent"], report["fully_consistent"]) == (3, 1, 3)
    assert (
        project.value("SELECT message FROM verdicts WHERE case_id = 'mixed-1' AND name = 'answer'")
        == "says 'collector'"
    )
    assert len(server.asked) == 7
    assert all(
        "The wrong passage." in asked.prompt and "The low passage." not in asked.prompt for asked in server.asked
    )


def test_a_model_outage_leaves_the_search_measured(bench, server):
    server.script = lambda asked: Raw(502) if "down" in asked.prompt else "borrow"
    record(bench, golden(g=["up", "down"]), 3)
    [group] = bench.report()["by_group"]
    assert (group["diagnosis"], group["answers"]) == ("consistent", "incomplete")


def test_no_model_is_asked_unless_answers_are_wanted(bench, server):
    record(bench, golden(g=["q"]), 0, answer=False)
    assert server.asked == []
    assert "--set answer=true" in bench.report()["remedy"]


def test_hits_with_no_text_and_no_corpus_cannot_be_answered_from(bench, server):
    bench.rows("golden.jsonl", golden(g=["q"]))
    failed = bench.record(golden="golden.jsonl", retriever=bench.run_file({"g-0": ["right"]}), answer=True, expect=2)
    assert "An answer needs the text of each hit" in failed.output
    assert server.asked == []
