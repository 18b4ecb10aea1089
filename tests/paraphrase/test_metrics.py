"""The SQL measures against trec_eval's own."""

import random
from collections import defaultdict

import pytest
import pytrec_eval

TREC_NAMES = {"hit_rate": "success", "precision": "P", "recall": "recall", "ndcg": "ndcg_cut"}


def measures(bench, relevant, run, cutoffs):
    """By topic and trec_eval's name. The last cutoff must be past the end of every ranking."""
    bench.rows("golden.jsonl", ({"id": t, "query": t, "expected_doc_ids": docs} for t, docs in relevant.items()))
    bench.record(golden="golden.jsonl", retriever=f"trec:{run}", k=1000)
    found = {}
    for row in bench.project.sql(f"FROM paraphrase_metrics('{bench.report()['run_id']}', {cutoffs})"):
        found |= {(row["case_id"], f"{theirs}_{row['cutoff']}"): row[ours] for ours, theirs in TREC_NAMES.items()}
        if row["cutoff"] == cutoffs[-1]:
            found |= {(row["case_id"], "recip_rank"): row["mrr"], (row["case_id"], "ndcg"): row["ndcg"]}
    return found


def test_the_measures_equal_nists_published_output(bench, shared_data):
    folder = shared_data / "trec_eval"
    relevant = defaultdict(list)
    for topic, _, doc, grade in map(str.split, (folder / "qrels.test").read_text().splitlines()):
        relevant[topic] += [doc] * (grade != "0")
    ours = measures(bench, relevant, folder / "results.test", [1, 5, 10, 15, 20, 30, 100, 200, 500, 1000])
    for name in {name for _, name in ours}:
        ours["all", name] = sum(ours[topic, name] for topic in relevant) / len(relevant)

    lines = map(str.split, (folder / "out.test.aq").read_text().splitlines())
    published = {(topic, name): value for name, topic, value in lines if (topic, name) in ours}
    assert len(published) == 128
    assert {key: f"{ours[key]:.4f}" for key in published} == published
    assert f"{bench.report()['metrics'][0]['ndcg']:.4f}" == published["all", "ndcg_cut_10"]


@pytest.mark.parametrize("seed", range(3))
def test_the_measures_equal_pytrec_evals_on_random_runs_with_ties(bench, project, seed):
    draw = random.Random(seed)
    docs = [f"d{number}" for number in range(90)]
    relevant = {f"q{number}": draw.sample(docs, draw.randint(1, 20)) for number in range(60)}
    run = {
        topic: {doc: draw.randint(-3, 4) / 2 for doc in draw.sample(docs, draw.randint(1, 80))} for topic in relevant
    }
    lines = [f"{topic} Q0 {doc} 0 {score} random\n" for topic, scored in run.items() for doc, score in scored.items()]
    project.write("run.trec", "".join(draw.sample(lines, len(lines))))
    ours = measures(bench, relevant, "run.trec", [1, 5, 10, 50, 100])

    wanted = {f"{name}.1,5,10,50,100" for name in TREC_NAMES.values()} | {"recip_rank", "ndcg"}
    qrels = {topic: dict.fromkeys(docs, 1) for topic, docs in relevant.items()}
    evaluated = pytrec_eval.RelevanceEvaluator(qrels, wanted).evaluate(run)
    theirs = {(topic, name): value for topic, values in evaluated.items() for name, value in values.items()}
    assert ours == pytest.approx(theirs, abs=1e-12)
    assert {topic: (query["recall_narrow"], query["recall_pool"]) for topic, query in bench.queries().items()} == {
        topic: (theirs[topic, "recall_10"], theirs[topic, "recall_50"]) for topic in relevant
    }
