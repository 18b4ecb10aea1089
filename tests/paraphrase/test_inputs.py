"""Golden sets, corpora, run files and settings, as users bring them."""

import gzip
import unicodedata

import pytest

from harness import InputError
from harness.suites.paraphrase.corpus import Document, read_corpus
from harness.suites.paraphrase.golden import read_golden

KEBAB_YAML = """
    # A comment, as kebab's template has.
    - id: g1
      query: "러스트 소유권"
      lang: ko
      group: ownership
      expected_doc_ids: [0123e4, "54e0ac"]
      expected_chunk_ids: []
      must_contain: ["borrow", "lifetime"]
      forbidden: ["collector"]
      difficulty: easy
    - id: g2
      query: What is ownership?
      group: null
"""
SAME_AS_CSV = """
    ID;Query;Lang;Group;Expected Doc IDs;Must contain;Forbidden;Difficulty
    g1;러스트 소유권;KO;ownership;0123e4|54e0ac;borrow|lifetime;collector;easy

    g2;What is ownership?;;;;;;
"""


def test_yaml_csv_and_jsonl_give_one_golden_set(bench, project):
    queries = read_golden(project.write("golden.yaml", KEBAB_YAML), None)
    assert [(query.group, query.expected_doc_ids) for query in queries] == [
        ("ownership", ["0123e4", "54e0ac"]),
        (None, []),
    ]
    assert read_golden(project.write("golden.csv", SAME_AS_CSV), None) == queries
    assert read_golden(bench.rows("golden.jsonl", (query.model_dump() for query in queries)), None) == queries


def test_the_run_gives_its_golden_set_back(bench, project):
    golden = project.write("golden.yaml", KEBAB_YAML)
    bench.record(golden="golden.yaml", retriever=bench.run_file({"g1": ["x"], "g2": ["x"]}))
    project.harness("export", "latest", "--artifacts", "out")
    assert read_golden(project.folder / "out/golden-queries.jsonl", None) == read_golden(golden, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,x,g,one\na,y,g,one", "golden.csv, line 3: the id"),
        ("a,x,g,one\nb,y,g,two", "golden.csv, line 3: 'b' expects ['two'], but 'a' (golden.csv, line 2)"),
        ("a,x,g,one\nb,y,g,", "must expect the same"),
        ("a,x,g,onee", "golden.csv, line 2: the corpus has no document 'onee'. Did you mean 'one'?"),
        ('a,x,g,"one, two"', "could be one id or several"),
        ("a, ,g,one", "golden.csv, line 2: query"),
        ("", "golden.csv has no queries"),
    ],
)
def test_a_bad_golden_set_is_refused_before_any_search(bench, project, rows, message):
    bench.rows("corpus.jsonl", [{"id": "one", "text": "x"}, {"id": "two", "text": "y"}])
    project.write("golden.csv", f"id,query,group,expected_doc_ids\n{rows}\n")
    assert message in bench.record(golden="golden.csv", corpus="corpus.jsonl", expect=2).stderr
    assert not (project.folder / "store").exists()


def test_a_misspelt_field_is_refused_and_a_column_of_notes_is_not(bench):
    retriever = bench.run_file({"a": ["one"]})
    bench.rows("golden.jsonl", [{"id": "a", "query": "x", "expected_docs": ["one"]}])
    assert (
        "Did you mean 'expected_doc_ids'" in bench.record(golden="golden.jsonl", retriever=retriever, expect=2).stderr
    )
    bench.rows("golden.jsonl", [{"id": "a", "query": "x", "expected_doc_ids": ["one"], "notes": "checked"}])
    bench.record(golden="golden.jsonl", retriever=retriever, expect=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 10}, "k=10 is below the pool of 50"),
        ({"pool": 10}, "pool=10 must be above narrow=10"),
        ({"retriever": "hybrid"}, "needs --set embeddings="),
        ({"golden": "g.yaml", "corpus": ""}, "needs --set corpus="),
        ({"corpus": "docs"}, "needs its queries"),
        ({"retriever": "trec:run", "expand": True}, "adds to the built-in index"),
        ({"retriever": "kebab search --json"}, "cmd:kebab search --json --k {k} -- {query}"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_search(bench, project, settings, message):
    assert message in bench.record(**settings, expect=2).stderr
    assert not (project.folder / "store").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a Q0 one 1 2.5 t\na 0 two 1\n", "run.trec, line 2: expected 6 fields, but found 4"),
        ("a Q0 one 1 2,5 t\n", "run.trec, line 1: the score '2,5'"),
        ("a Q0 one 1 nan t\n", "run.trec, line 1: the score 'nan'"),
        ("a Q0 one 0.93 1 t\n", "run.trec, line 1: the rank '0.93'"),
        ("A Q0 one 1 2.5 t\n", "run.trec has no line for this query's id"),
        ("\n\n", "run.trec has no results"),
    ],
)
def test_a_bad_run_file_is_an_error_and_never_missing(bench, project, text, message):
    bench.rows("golden.jsonl", [{"id": "a", "query": "x", "expected_doc_ids": ["one"]}])
    project.write("run.trec", text)
    assert message in bench.record(golden="golden.jsonl", retriever="trec:run.trec", expect=2).output
    assert bench.queries()["a"]["class"] == "error"


def test_a_run_saved_by_a_spreadsheet_is_read(bench, project):
    bench.rows("golden.jsonl", [{"id": "a", "query": "x", "expected_doc_ids": ["my notes.md"]}])
    project.write("run.tsv", "\ufeffa\tQ0\tmy notes.md\t2.0\t1E-3\tt\r\n\t\t\t\t\t\r\na\tQ0\tb\t1.0\t0.5\tt")
    bench.record(golden="golden.jsonl", retriever="trec:run.tsv", expect=0)
    assert bench.queries()["a"]["ranks"] == [2]


def test_a_document_whose_text_has_another_name_is_not_dropped(bench):
    bench.rows("golden.jsonl", [{"id": "a", "query": "x"}])
    bench.rows("corpus.jsonl", [{"_id": "one", "contents": "x"}, {"_id": "two", "prose": "y"}])
    refused = bench.record(golden="golden.jsonl", corpus="corpus.jsonl", expect=2)
    assert "corpus.jsonl, line 2: text: a value is required" in refused.stderr


def test_a_folder_is_read_by_relative_path(project):
    project.write("docs/guide/A.MD", "# Alpha\n")
    project.write(unicodedata.normalize("NFD", "docs/한글.txt"), "\ufeff베타")
    for ignored in (".git/notes.txt", "picture.png"):
        project.write(f"docs/{ignored}", "text")
    assert {name: document.text for name, document in read_corpus(project.folder / "docs").items()} == {
        "guide/A.MD": "# Alpha",
        "한글.txt": "베타",
    }


@pytest.mark.parametrize("text", ["word " * 900, "가" * 2500, ("A paragraph. " * 30 + "\n\n") * 9, "x"])
def test_passages_are_short_and_lose_nothing(text):
    passages = Document("d", "", text.strip()).passages()
    assert max(map(len, passages)) <= 1000
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_zipped_golden_set_is_checked_as_the_plain_one_is(project):
    plain = project.write("golden.csv", 'id,query,expected_doc_ids\na,x,"one,two"\n')
    zipped = plain.with_name("golden.csv.gz")
    zipped.write_bytes(gzip.compress(plain.read_bytes()))
    for path in (plain, zipped):
        with pytest.raises(InputError, match="line 2"):
            read_golden(path, None)
