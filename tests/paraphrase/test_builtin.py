"""The built-in retriever and document expansion. Embeddings and aliases are scripted, unless a test says otherwise."""

import subprocess
import sys

import pytest

from harness.scripted import Raw
from harness.storage.cassette import Cassette
from harness.suites.paraphrase.corpus import terms
from harness.suites.paraphrase.index import fuse
from tests.support import ROOT, need

CORPUS = [
    {"id": "cat", "title": "Cats", "text": "A cat purrs."},
    {"id": "car", "text": "A car has wheels."},
    {"id": "ko", "text": "트랜잭션의 격리 수준을 설명한다."},
    *({"id": f"filler-{number:02}", "text": f"Filler number {number}."} for number in range(40)),
]
GOLDEN = [
    {"id": "cat", "query": "CAT", "group": "cat", "expected_doc_ids": ["cat"]},
    {"id": "feline", "query": "small feline", "group": "cat", "expected_doc_ids": ["cat"]},
    {"id": "goyangi", "query": "고양이는", "group": "cat", "expected_doc_ids": ["cat"]},
    {"id": "particle", "query": "트랜잭션이란", "expected_doc_ids": ["ko"]},
]
FILES = {"golden": "golden.jsonl", "corpus": "corpus.jsonl"}


@pytest.fixture(autouse=True)
def files(bench):
    bench.rows("corpus.jsonl", CORPUS)
    bench.rows("golden.jsonl", GOLDEN)


def ranks(bench):
    return {name: query["ranks"] for name, query in bench.queries().items()}


def aliases(asked):
    is_cat = "purrs" in asked.prompt
    return {"english": ["feline" if is_cat else "thing"], "korean": ["고양이"] * is_cat, "other": []}


def embeddings(asked):
    def vector(text):
        is_cat = any(word in text.lower() for word in ("cat", "feline", "고양이"))
        # Of unequal length, so that only a cosine ranks them rightly.
        return [0.123456, 0, 0] if is_cat else [3, 9, 0] if "트랜잭션" in text else [5, 0, 20]

    data = [{"index": index, "embedding": vector(text)} for index, text in enumerate(asked.body["input"])]
    return Raw(200, {"data": data, "usage": {"prompt_tokens": len(data)}})


def test_terms_are_words_and_hangul_bigrams():
    assert terms("MVCC의 격리수준, write_ahead") == ["mvcc", "의", "격리", "리수", "수준", "write", "ahead"]


def test_fusion_prefers_agreement_to_one_first_place():
    assert fuse([[5, 2, 3], [4, 2]]) == [2, 4, 5, 3]


def test_lexical_search_finds_shared_words_alone_and_replays_with_no_corpus_or_index(bench, project):
    bench.record(**FILES)
    assert ranks(bench) == {"cat": [1], "feline": None, "goyangi": None, "particle": [1]}
    assert "fewer than the pool" in bench.report()["remedy"]
    (project.folder / "corpus.jsonl").unlink()
    code = "import harness, sys; print(harness.replay('paraphrase').reproduced, 'bm25s' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True False\n"
    assert "corpus.jsonl was not found" in bench.record(**FILES, expect=2).output


def test_reuse_searches_again_when_the_corpus_changes(bench):
    bench.record(**FILES)
    assert "0 live, 4 from a recording" in bench.record("--reuse", **FILES).stdout
    bench.rows("corpus.jsonl", [CORPUS[0] | {"text": "A feline cat."}, *CORPUS[1:]])
    bench.record("--reuse", **FILES)
    assert ranks(bench)["feline"] == [1]


def test_a_long_file_is_found_and_quoted_by_its_best_passage(bench, project, server):
    project.write("docs/long.md", "Nothing much here.\n\n" * 200 + "The quokka smiles.")
    project.write("docs/short.txt", "A wombat digs.")
    bench.rows("golden.jsonl", [{"id": "q", "query": "quokka", "expected_doc_ids": ["long.md"]}])
    bench.record(golden="golden.jsonl", corpus="docs", answer=True, expect=0)
    [asked] = server.asked
    assert "The quokka smiles." in asked.prompt and len(asked.prompt) < 1500


@pytest.mark.parametrize(("retriever", "sides"), [("vector", []), ("hybrid", ["lexical", "vector", "fused"])])
def test_embeddings_from_an_endpoint_are_logged_costed_and_replayed(bench, project, server, retriever, sides):
    server.script = embeddings
    bench.record(**FILES, retriever=retriever, embeddings="endpoint", query_prefix="query: ", expect=0)
    assert ranks(bench) == {name: [1] for name in ("cat", "feline", "goyangi", "particle")}
    assert ["query: CAT"] in [asked.body["input"] for asked in server.asked]
    report = bench.report()
    assert [side["side"] for side in report["sides"]] == sides
    assert [(cost["work"], cost["calls"], cost["prompt_tokens"]) for cost in report["index_cost"]] == [
        ("embeddings", 2, 43)
    ]
    assert project.value("SELECT count(*) FROM calls WHERE service = 'retriever' AND request LIKE '%0.123%'") == 0
    server.stop()
    project.run("replay", "paraphrase", "--concurrency", "1")


def test_expansion_rescues_a_group_without_seeing_a_query(bench, project, server):
    server.script = aliases
    bench.record("--name", "plain", **FILES)
    assert server.asked == []
    bench.record("--name", "expanded", **FILES, expand=True, expect=0)
    assert len(server.asked) == len(CORPUS)
    assert not any(row["query"] in asked.prompt for row in GOLDEN for asked in server.asked)
    assert project.value("SELECT list(DISTINCT case_id) FROM calls WHERE kind = 'chat'") == ["shared:aliases"]

    [cost] = bench.report()["index_cost"]
    assert cost["prompt_tokens"] == sum(len(asked.prompt.split()) for asked in server.asked)
    assert cost["call_seconds"] > 0
    shown = project.harness("diff", "plain", "expanded").stdout
    assert "rescued" in shown and str(cost["prompt_tokens"] + cost["completion_tokens"]) in shown

    server.stop()
    for options in (["--concurrency", "1"], ["--only", "goyangi"], ["--shard", "2/2"]):
        project.run("replay", "paraphrase", *options)
        assert bench.report()["index_cost"] == [pytest.approx(cost)]


def test_expansion_is_resumed_and_reused_by_document(bench, project, server):
    server.script = lambda asked: Raw(502) if "number 20" in asked.prompt else aliases(asked)
    bench.record(**FILES, expand=True, expect=3)
    assert {query["class"] for query in bench.queries().values()} == {"blocked"}
    paid = project.value("SELECT count(*) FROM calls")
    server.script = aliases
    server.asked.clear()
    project.run("resume")
    assert 0 < len(server.asked) == len(CORPUS) - paid < len(CORPUS)

    server.asked.clear()
    bench.rows("corpus.jsonl", [{"id": "aardvark", "text": "New."}, *CORPUS])
    bench.record("--reuse", **FILES, expand=True, expect=0)
    assert len(server.asked) == 1


def test_a_document_with_no_valid_aliases_is_counted_and_a_model_with_none_is_an_error(bench, server):
    server.script = lambda asked: "Sorry." if "wheels" in asked.prompt else aliases(asked)
    bench.record(**FILES, expand=True, expect=0)
    assert bench.report()["index_cost"][0]["documents_without_aliases"] == 1
    server.script = lambda _: "Sorry."
    assert "no valid aliases for any document" in bench.record(**FILES, expand=True, expect=2).output


def test_the_demo_shows_a_labelled_sample_before_and_after_expansion(bench, project):
    shown = project.harness("demo", "paraphrase")
    assert shown.stderr == ""
    assert all(words in shown.stdout for words in ("model-written", "scripted answers", "Vocabulary gap", "rescued"))
    before, after = bench.report("demo-paraphrase"), bench.report("demo-paraphrase-expanded")
    assert [group["wordings"] for group in before["by_group"]] == [4] * 8
    assert after["index_cost"][0]["calls"] > 100
    assert (before["b_dominant"], after["b_dominant"]) == (4, 2)


def test_the_shipped_files_are_what_the_tool_records(project):
    subprocess.run([sys.executable, ROOT / "tools/record_paraphrase.py", project.folder], check=True)
    for name in ("cassettes/paraphrase.json", "cassettes/paraphrase-expanded.json"):
        with Cassette(project.folder / name) as fresh, Cassette(ROOT / name) as shipped:
            assert (fresh.header.digest, fresh.header.recipe) == (shipped.header.digest, shipped.header.recipe)
    assert project.read("schemas/paraphrase/golden.json") == (ROOT / "schemas/paraphrase/golden.json").read_text()


@pytest.fixture
def sts(shared_data):
    return {"golden": shared_data / "sts-ko-en/golden.yaml", "corpus": shared_data / "sts-ko-en/corpus.jsonl"}


def test_lexical_search_of_english_captions_in_korean_is_a_vocabulary_gap(bench, sts):
    bench.record(**sts)
    report = bench.report()
    assert (report["groups"], report["a_dominant"], report["b_dominant"]) == (170, 0, 169)
    assert report["remedy"].startswith("Vocabulary gap")


def test_hybrid_search_with_a_real_multilingual_model_closes_it(bench, sts, monkeypatch):
    model = need("TEST_EMBEDDING_MODEL", "the extra `embeddings` and a multilingual sentence-transformers model")
    # Torch's threads spin and crawl on a busy machine.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    bench.record(**sts, retriever="hybrid", embeddings=model)
    report = bench.report()
    assert report["metrics"][0]["recall"] >= 0.95
    assert report["mean_spread"] <= 0.11
