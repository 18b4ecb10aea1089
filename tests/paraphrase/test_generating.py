"""Variants of a golden set, and an expanded corpus for a user's own retriever. The models are scripted."""

import json

import pytest

QUESTION = {
    "id": "shard",
    "query": "how to split a big table",
    "expected_doc_ids": ["Sharding.md"],
    "must_contain": ["key"],
}
OTHER = {
    "id": "cache",
    "query": "keeping hot rows in memory",
    "group": "cache",
    "expected_doc_ids": ["db/ReadCache.md"],
}
WRITTEN = {
    "Reword": "divide the rows by a partition key",
    "Translate": "큰 테이블을 나누는 방법",
    "Shorten": "split big tbl",
}
VARY = ("record", "paraphrase-variants", "--set", "golden=golden.jsonl", "--set", "corpus=docs")
SEARCH = """
    from pathlib import Path
    def search(query, k):
        folder = Path(Path("indexed.txt").read_text())
        found = (file for file in folder.rglob("*.md") if set(query.split()) & set(file.read_text().split()))
        return [file.relative_to(folder).as_posix() for file in found]
"""


@pytest.fixture(autouse=True)
def files(bench, project):
    project.write("docs/Sharding.md", "Rows go on servers by the partition key.")
    project.write("docs/db/ReadCache.md", "Recent answers stay in RAM.")
    bench.rows("golden.jsonl", [QUESTION, OTHER, OTHER | {"id": "cache-2", "query": "caching"}])


def exported(project, name):
    project.harness("export", "latest", "--artifacts", "out")
    return {row["id"]: row for row in map(json.loads, project.read(f"out/{name}").splitlines())}


def writer(picks=QUESTION["query"], **written):
    def script(asked):
        if "Which of these" in asked.prompt:
            return {"question": picks}
        return {"query": (WRITTEN | written)[asked.prompt.split()[0]]}

    return script


def test_a_question_with_one_wording_gets_labelled_variants_that_the_suite_then_measures(bench, project, server):
    server.script = writer()
    assert "copy_the_document" in project.harness(*VARY).stdout
    assert not any("servers" in asked.prompt for asked in server.asked)

    rows = exported(project, "golden.jsonl")
    assert rows.keys() == {"cache", "cache-2", "shard", "shard-paraphrase", "shard-ko", "shard-abbreviation"}
    assert rows["shard"] == QUESTION | {"group": "shard"}
    assert rows["shard-ko"] == {
        "id": "shard-ko",
        "query": WRITTEN["Translate"],
        "lang": "ko",
        "group": "shard",
        "expected_doc_ids": ["Sharding.md"],
        "variant": "translation",
        "written_by": "model",
    }
    flagged = {name: row["copied_words"] for name, row in rows.items() if "copied_words" in row}
    assert flagged == {"shard-paraphrase": ["key", "partition", "rows"]}

    server.stop()
    project.run("replay", "paraphrase-variants")
    assert "Model-written variants" in bench.record(golden="out/golden.jsonl", corpus="docs").stdout
    found = {row["variant"]: (row["copies_document"], row["ok"]) for row in bench.report()["by_variant"]}
    assert (found["paraphrase"], found["translation"]) == ((True, 1), (False, 0))


@pytest.mark.parametrize(
    ("script", "held", "reason"),
    [
        (writer(Translate="how do I divide one large table"), {"shard-ko"}, "written in English"),
        (writer(Reword="How to split a BIG table?"), {"shard-paraphrase"}, "repeats another wording"),
        (writer(Shorten="how to split up a very big table"), {"shard-abbreviation"}, "no shorter"),
        (writer(picks="none of them"), {"shard-paraphrase", "shard-ko", "shard-abbreviation"}, "does not ask the same"),
        (writer(picks=OTHER["query"]), {"shard-paraphrase", "shard-ko", "shard-abbreviation"}, "does not ask the same"),
    ],
)
def test_a_variant_that_cannot_be_trusted_is_quarantined(project, server, script, held, reason):
    server.script = script
    project.run(*VARY, expect=1)
    quarantined = exported(project, "quarantine.jsonl")
    assert quarantined.keys() == held and all(reason in row["reason"] for row in quarantined.values())
    assert held.isdisjoint(exported(project, "golden.jsonl"))


def test_an_id_that_a_variant_needs_is_refused_before_any_call(bench, project, server):
    bench.rows("golden.jsonl", [QUESTION, OTHER | {"id": "shard-ko"}])
    assert "needs the id 'shard-ko'" in project.harness(*VARY, expect=2).stderr
    assert server.asked == []


def test_a_users_own_retriever_indexes_the_expanded_corpus_and_is_compared(bench, project, server):
    project.write("search.py", SEARCH)
    bench.rows("golden.jsonl", [QUESTION | {"group": "shard"}])
    aliases = {"english": ["split tables"], "korean": [], "other": []}
    server.script = lambda asked: aliases if "partition" in asked.prompt else "Sorry."

    assert "without_aliases" in project.harness("record", "paraphrase-expand", "--set", "corpus=docs", expect=1).stdout
    rows = exported(project, "expanded-corpus.jsonl")
    assert {name: row["aliases"] for name, row in rows.items()} == {
        "Sharding.md": ["split tables"],
        "db/ReadCache.md": [],
    }

    for name, folder, code in (("before", "docs", 1), ("after", "out/expanded-corpus", 0)):
        project.write("indexed.txt", folder)
        bench.record("--name", name, golden="golden.jsonl", retriever="search.py:search", expect=code)
    assert "rescued" in project.harness("diff", "before", "after").stdout
    bench.record(golden="golden.jsonl", corpus="out/expanded-corpus.jsonl", expect=0)

    project.run("record", "paraphrase-expand", "--set", "corpus=docs", "--set", "inline=false", expect=1)
    assert exported(project, "expanded-corpus.jsonl")["Sharding.md"]["text"] == project.read("docs/Sharding.md")


def test_a_file_is_found_by_its_name_and_its_folders(bench):
    queries = {
        "sharding": "Sharding.md",
        "cache": "db/ReadCache.md",
        "readcache": "db/ReadCache.md",
        "db": "db/ReadCache.md",
    }
    bench.rows(
        "golden.jsonl", [{"id": word, "query": word, "expected_doc_ids": [name]} for word, name in queries.items()]
    )
    bench.record(golden="golden.jsonl", corpus="docs", expect=0)


@pytest.mark.parametrize("retriever", ["lexical", "search.py:search"])
def test_a_missing_folder_is_not_found(bench, project, retriever):
    project.write("search.py", SEARCH)
    assert (
        "The corpus dcos was not found"
        in bench.record(golden="golden.jsonl", corpus="dcos", retriever=retriever, expect=2).output
    )
