"""Classes, groups and the remedy, on rankings whose right answers are known."""

import pytest

from harness.suites.paraphrase.tables import GAIN_AND_COST

OK, MISRANKED, MISSING = 3, 25, None


def measure(bench, groups, *options, expect=1, **settings):
    """`groups` gives the rank of the group's one document for each wording."""
    golden, rankings = [], {}
    for group, ranks in groups.items():
        for number, rank in enumerate(ranks):
            row = {"id": f"{group}-{number}", "query": "q", "group": group, "expected_doc_ids": [group]}
            golden.append(row | {"lang": "ko" if number else "en"})
            rankings[row["id"]] = bench.placing(**{group: rank})
    bench.rows("golden.jsonl", golden)
    bench.record(*options, golden="golden.jsonl", retriever=bench.run_file(rankings), expect=expect, **settings)
    return bench.report()


def figures(report):
    return [report[key] for key in ("groups", "fully_consistent", "a_dominant", "b_dominant", "mean_spread")]


def test_a_run_built_to_kebabs_published_table_gives_its_figures(bench, project):
    groups = {
        "ownership": [OK] * 4,
        "isolation_levels": [OK] * 4,
        "cap_theorem": [OK, OK, MISRANKED, MISRANKED],
        "vector_database": [OK, OK, MISRANKED, MISRANKED],
        "raft": [OK, OK, OK, MISSING],
        "mvcc": [OK, OK, OK, MISSING],
        "backprop": [OK, OK, MISSING, MISSING],
        "gradient_descent": [OK, OK, MISSING, MISSING],
    }
    report = measure(bench, groups)
    assert figures(report) == [8, 2, 2, 4, 0.75]
    assert report["pool_possibly_truncated"] is False
    assert report["remedy"].startswith("Vocabulary gap (B) in 4 of 8 groups")
    languages = [[row[key] for key in ("lang", "ok", "misranked", "missing")] for row in report["by_language"]]
    assert languages == [["en", 8, 0, 0], ["ko", 14, 4, 6]]

    (project.folder / "golden.jsonl").unlink()
    (project.folder / "run.trec").unlink()
    assert bench.report() == report
    assert figures(bench.report("cassettes/paraphrase.json")) == [8, 2, 2, 4, 0.75]


def test_classes_change_at_the_narrow_and_pool_ranks(bench):
    rankings = {
        "at-10": bench.placing(a=1, b=10),
        "at-11": bench.placing(a=1, b=11),
        "at-50": bench.placing(a=50),
        "at-51": [*bench.placing(a=1), "b"],
        "twice": ["a", "a", *bench.placing()],
    }
    golden = [{"id": name, "query": "q", "expected_doc_ids": ["a", "b", "a"]} for name in rankings]
    bench.rows("golden.jsonl", [*golden, {"id": "unlabelled", "query": "q"}])
    bench.record(golden="golden.jsonl", retriever=bench.run_file(rankings | {"unlabelled": ["a"]}), k=100)
    assert {name: (q["class"], q["recall_narrow"], q["recall_pool"]) for name, q in bench.queries().items()} == {
        "at-10": ("Ok", 1, 1),
        "at-11": ("MisRanked", 0.5, 1),
        "at-50": ("MisRanked", 0, 0.5),
        "at-51": ("Missing", 0.5, 0.5),
        "twice": ("Missing", 0.5, 0.5),
        "unlabelled": ("NoExpected", None, None),
    }


def test_a_tie_is_a_dominant_and_a_group_that_always_fails_is_shown_apart(bench, project):
    report = measure(bench, {"tied": [OK, MISRANKED, MISSING], "hopeless": [MISSING, MISSING], "fine": [OK, OK]})
    assert figures(report) == [3, 1, 1, 1, pytest.approx(1 / 3)]
    assert report["always_failing"] == 1
    assert "reranker" in report["remedy"]
    groups, apart = project.harness("variants").stdout.split("Groups that fail in every wording")
    assert "tied" in groups and "hopeless" not in groups and "hopeless" in apart


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"g": [OK, MISSING]}, "Vocabulary gap (B) in 1 of 1 group: "),
        ({"g": [OK, MISRANKED]}, "Ranking (A) in 1 of 1 group: "),
        ({"g": [OK, MISRANKED], "h": [OK, MISSING]}, "Vocabulary gap (B) too, in 1 of 2 groups, "),
    ],
)
def test_the_remedy_counts_its_groups(bench, groups, expected):
    assert expected in measure(bench, groups)["remedy"]


def test_a_corpus_smaller_than_the_pool_is_pointed_out(bench):
    bench.rows("corpus.jsonl", [{"id": "a", "text": "apple"}])
    bench.rows("golden.jsonl", [{"id": "q", "query": "apple", "group": "g", "expected_doc_ids": ["a"]}])
    bench.record(golden="golden.jsonl", corpus="corpus.jsonl", retriever="lexical", expect=0)
    assert "At most 1 document matched a query" in bench.report()["remedy"]


def test_a_group_with_a_wording_left_out_is_not_called_consistent(bench):
    report = measure(bench, {"g": [OK, MISSING]}, "--only", "g-0", expect=0)
    assert (figures(report), report["incomplete"]) == ([1, 0, 0, 0, None], 1)
    assert "was not searched" in report["remedy"]


def test_repeats_do_not_multiply_groups(bench):
    assert figures(measure(bench, {"g": [OK, MISSING], "h": [OK, OK]}, "--repeat", "3")) == [2, 1, 0, 1, 0.5]


def test_a_file_with_no_groups_says_so(bench, project):
    bench.rows("golden.jsonl", [{"id": "q", "query": "q", "expected_doc_ids": ["a"]}])
    recorded = bench.record(golden="golden.jsonl", retriever=bench.run_file({"q": ["b", "a"]}), expect=0)
    report = bench.report()
    assert figures(report) == [None] * 5
    assert report["metrics"][0]["mrr"] == 0.5
    for shown in (recorded.stdout, project.harness("variants").stdout, report["remedy"]):
        assert "have no groups" in shown and "fully_consistent" not in shown


def test_a_retriever_that_stops_at_ten_is_not_diagnosed_as_a_vocabulary_gap(bench):
    golden = [{"id": name, "query": "q", "group": "g", "expected_doc_ids": ["a"]} for name in ("x", "y")]
    bench.rows("golden.jsonl", golden)
    rankings = {"x": bench.placing(a=1)[:10], "y": bench.placing(a=25)[:10]}
    bench.record(golden="golden.jsonl", retriever=bench.run_file(rankings))
    report = bench.report()
    assert report["pool_possibly_truncated"] is True
    assert report["remedy"].startswith("Deepen the search first: none went past rank 10")


def test_ids_that_never_match_are_pointed_out(bench):
    assert "same ids" in measure(bench, {"g": [MISSING, MISSING]})["remedy"]


def test_a_diff_names_the_groups_that_moved(bench, project):
    before = {"up": [OK, MISSING], "nearer": [OK, MISSING], "down": [OK, OK], "both": [OK, MISSING], "same": [OK]}
    after = {"up": [OK, OK], "nearer": [OK, MISRANKED], "down": [OK, MISRANKED], "both": [MISSING, OK], "same": [OK]}
    a, b = (measure(bench, groups)["run_id"] for groups in (before, after))
    changes = project.sql(f"FROM paraphrase_changes('{a}', '{b}')")
    assert [(row["group"], row["change"]) for row in changes] == [
        ("down", "hurt"),
        ("both", "mixed"),
        ("up", "rescued"),
        ("nearer", "helped"),
    ]
    shown = project.harness("diff", a, b, expect=1).stdout
    assert all(words in shown for words in ("rescued", "MisRanked", "recall_narrow", "mean_spread", "ndcg"))


def test_variants_refuses_a_run_of_another_suite(project):
    project.write("s.py", "from harness import Suite\nsuite = Suite('s', cases=[{'id': 1}])\n"
                  "@suite.case\nasync def case(ctx, case): ctx.verdict('v', expected=1, actual=1)")  # fmt: skip
    project.run("record", "s.py")
    assert "is a run of 's'" in project.harness("variants", expect=2).stderr


@pytest.fixture
def tied(bench):
    """One group is ranked too low, and one is not found."""
    ids = ("a1", "a2", "b1", "b2")
    bench.rows("tied.jsonl", [{"id": id, "query": id, "group": id[0], "expected_doc_ids": ["d"]} for id in ids])
    rankings = dict(zip(ids, (bench.placing(**ranks) for ranks in ({"d": 1}, {"d": 20}, {"d": 1}, {})), strict=True))
    bench.record(golden="tied.jsonl", retriever=bench.run_file(rankings))
    return rankings


def test_a_reranker_is_not_offered_as_the_whole_remedy_where_groups_also_miss(bench, tied):
    assert "Try a reranker. Vocabulary gap (B) too, in 1 of 2 groups" in bench.report()["remedy"]


def test_losing_the_hardest_search_is_no_gain(bench, project, tied):
    del tied["b2"]
    bench.record(golden="tied.jsonl", retriever=bench.run_file(tied), expect=2)
    before, after = (
        (row["groups"], row["b_dominant"], row["queries"], row["mrr"]) for row in project.sql(GAIN_AND_COST)
    )
    assert before == after == (1, 0, 3, pytest.approx(2 / 3))
