"""A user's own retriever, as a function, a command or an HTTP endpoint."""

import shlex
import sys

import pytest

from harness.scripted import Raw, ScriptedServer

GOLDEN = [
    {"id": "near", "query": "--3 it's $(near)", "group": "g", "expected_doc_ids": ["wanted"]},
    {"id": "far", "query": "멀리", "group": "g", "expected_doc_ids": ["wanted"]},
]

# The shape of `kebab search --json`, whose ranks count chunks: in "멀리", the second document is the twelfth hit.
KEBAB = """
    import argparse, json

    def search(query, k):
        first = {"--3 it's $(near)": 2, "멀리": 11}[query]
        docs = ["other"] * first + ["wanted"] * (k - first)
        hits = [{"rank": n, "score": 1 / n, "doc_id": doc, "chunk_id": f"c{n}", "doc_path": f"{doc}.md", "snippet": doc}
                for n, doc in enumerate(docs, 1)]
        return {"schema_version": "search_response.v1", "hits": hits}

    if __name__ == "__main__":
        parser = argparse.ArgumentParser()
        parser.add_argument("query")
        parser.add_argument("--k", type=int, default=10)
        print(json.dumps(search(**vars(parser.parse_args()))))
"""


@pytest.fixture(autouse=True)
def golden(bench):
    bench.rows("golden.jsonl", GOLDEN)


def classes(bench):
    return {name: (query["class"], query["ranks"]) for name, query in bench.queries().items()}


@pytest.mark.parametrize(
    "retriever", ["kebab.py:search", f"cmd:{shlex.quote(sys.executable)} kebab.py --k {{k}} -- {{query}}"]
)
def test_a_retriever_is_measured_and_then_replayed_without_it(bench, project, retriever):
    script = project.write("kebab.py", KEBAB)
    bench.record(golden="golden.jsonl", retriever=retriever)
    assert classes(bench) == {"near": ("Ok", [3]), "far": ("MisRanked", [12])}
    script.unlink()
    assert ", as recorded" in bench.record(command="replay").stdout


def test_chunks_are_measured_apart_from_documents(bench, project):
    project.write("kebab.py", KEBAB)
    bench.rows("golden.jsonl", [GOLDEN[0] | {"expected_chunk_ids": ["c4", "c5", "absent"]}])
    bench.record(golden="golden.jsonl", retriever="kebab.py:search", expect=0)
    at_ten = {row["unit"]: (row["precision"], row["mrr"]) for row in bench.report()["metrics"] if row["cutoff"] == 10}
    assert at_ten == {"documents": (0.1, pytest.approx(1 / 3)), "chunks": (0.2, 0.25)}

    bench.record(golden="golden.jsonl", retriever=bench.run_file({"near": ["wanted"]}), expect=0)
    assert {row["unit"] for row in bench.report()["metrics"]} == {"documents"}


def test_an_outage_blocks_a_query_and_a_resume_finishes_it(bench, project):
    found = Raw(200, {"results": [{"id": "wanted"}]})
    with ScriptedServer(lambda asked: Raw(502) if asked.body["query"] == "멀리" else found) as server:
        bench.record("--concurrency", "1", golden="golden.jsonl", retriever=f"{server.url}/search", expect=3)
        assert classes(bench) == {"near": ("Ok", [1]), "far": ("blocked", None)}
        report = bench.report()
        assert (report["fully_consistent"], report["b_dominant"], report["incomplete"]) == (0, 0, 1)
        assert report["metrics"][0]["queries"] == 1

        server.script = lambda _: found
        server.asked.clear()
        project.run("resume")
        assert [asked.body for asked in server.asked] == [{"query": "멀리", "k": 50}]
    assert bench.report()["fully_consistent"] == 1


def answering(bench, answer, expect):
    bench.project.write("mine.py", f"def search(query, k):\n    return {answer}")
    return bench.record(golden="golden.jsonl", retriever="mine.py:search", expect=expect)


@pytest.mark.parametrize(
    ("answer", "rank"),
    [
        ("['x', 'wanted']", 2),
        ("[7, {'id': 'wanted'}]", 2),
        ("{'hits': {'hits': [{'_id': 'wanted'}]}}", 1),
        ("[{'doc_id': 'wanted', 'rank': 9}, {'doc_id': 'wanted', 'rank': 4}]", 4),
        ("[{'doc_id': 'x', 'rank': 0}, {'doc_id': 'wanted', 'rank': 1}]", 2),
        ("[{'doc_id': 'x', 'score': 0.1}, {'doc_id': 'wanted', 'score': 0.9}]", 2),
    ],
)
def test_ranks_are_as_the_retriever_gave_them(bench, answer, rank):
    answering(bench, answer, 0)
    assert classes(bench)["far"] == ("Ok", [rank])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("1 / 0", "The search failed: ZeroDivisionError"),
        ("None", "should answer with a list of hits"),
        ("{'error': 'index is locked', 'hits': []}", "index is locked"),
        ("[{'title': 'wanted'}]", 'Hit 1 of the retriever is neither an id nor has a "doc_id"'),
        ("[{'id': 'wanted', 'rank': 0.6}]", "has the rank 0.6"),
        ("[{'id': 'x', 'rank': 1}, {'id': 'wanted', 'rank': 1}]", "the same rank"),
    ],
)
def test_a_broken_search_is_an_error_and_never_missing(bench, answer, message):
    assert message in answering(bench, answer, 2).output
    assert classes(bench)["far"] == ("error", None)
    assert bench.report()["metrics"] == []


def test_a_search_that_finds_nothing_is_missing(bench):
    answering(bench, "{'hits': []}", 1)
    assert classes(bench)["far"] == ("Missing", None)
    assert bench.report()["metrics"][0]["recall"] == 0
