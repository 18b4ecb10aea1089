"""The paraphrase metrics query beside pytrec_eval, on one seeded run with ties.

    python -m tests.benchmarks.metrics [QUERIES] [HITS] [EXPECTED]

Both give the means of hit rate, precision, recall and nDCG at 10 and at HITS, and of MRR, and must agree.
Ours starts from an open log, and pytrec_eval from dicts in memory. A run finds the ranks of the expected documents as
it records each search, so that work is not in the query: it is timed on a row of its own.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pytrec_eval

import harness
from harness.storage.log import Log
from harness.suites.paraphrase.retrievers import best_ranks, read_run
from harness.suites.paraphrase.tables import METRICS
from tests.benchmarks.measuring import print_table

TREC_NAMES = {"hit_rate": "success", "precision": "P", "recall": "recall", "ndcg": "ndcg_cut"}
ROUNDS = 9


def timed(work):
    """Its result, and its median CPU and wall time in milliseconds. CPU time counts every thread."""
    times = []
    for _ in range(ROUNDS):
        cpu, wall = time.process_time(), time.perf_counter()
        result = work()
        times.append((time.process_time() - cpu, time.perf_counter() - wall))
    return result, [statistics.median(column) * 1000 for column in zip(*times, strict=True)]


def main(queries=10_000, hits=50, expected=3):
    draw = random.Random(0)
    qrels, run = {}, {}
    for number in range(queries):
        docs = [f"d{doc}" for doc in draw.sample(range(1_000_000), hits * 3 // 2)]
        run[f"q{number}"] = {doc: float(draw.randrange(hits)) for doc in docs[:hits]}
        qrels[f"q{number}"] = dict.fromkeys(draw.sample(docs, expected), 1)
    lines = "".join(f"{topic} Q0 {doc} 0 {score} x\n" for topic in run for doc, score in run[topic].items())

    def with_pytrec_eval():
        wanted = {f"{name}.10,{hits}" for name in TREC_NAMES.values()} | {"recip_rank"}
        each = list(pytrec_eval.RelevanceEvaluator(qrels, wanted).evaluate(run).values())
        return {name: sum(values[name] for values in each) / len(each) for name in each[0]}

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "run.trec").write_text(lines)
        rows = "".join(f"{topic},q,{'|'.join(docs)}\n" for topic, docs in qrels.items())
        (folder / "golden.csv").write_text(f"id,query,expected_doc_ids\n{rows}")
        settings = {"golden": folder / "golden.csv", "retriever": f"trec:{folder / 'run.trec'}", "pool": hits}
        result = harness.record(
            "paraphrase", settings=settings, store=folder / "log.duckdb", cassette=folder / "c.json"
        )
        with Log.open(result.store) as log:
            ours, our_time = timed(lambda: log.query(METRICS, run=result.run_id).dicts())
    theirs, their_time = timed(with_pytrec_eval)
    ranked = read_run(lines, "run.trec")
    places = range(1, hits + 1)
    _, ranking_time = timed(lambda: [best_ranks(zip(ranked[t], places, strict=True), qrels[t]) for t in ranked])

    same = {f"{name}_{row['cutoff']}": row[column] for row in ours for column, name in TREC_NAMES.items()}
    for name, value in (same | {"recip_rank": ours[-1]["mrr"]}).items():
        assert abs(value - theirs[name]) < 1e-9, (name, value, theirs[name])
    print(f"{queries:,} queries, {hits} hits and {expected} expected documents each; median of {ROUNDS}\n")
    print_table(
        ["", "CPU ms", "wall ms"],
        [
            ["pytrec_eval", *their_time],
            ["the metrics query", *our_time],
            ["times as fast", *(their / our for their, our in zip(their_time, our_time, strict=True))],
            ["finding the ranks, once, while recording", *ranking_time],
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
