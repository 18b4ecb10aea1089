import json

import pytest


class Bench:
    """A project with a golden set and a retriever."""

    def __init__(self, project):
        self.project = project

    def rows(self, name, rows):
        return self.project.write(name, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def run_file(self, rankings, name="run.trec"):
        lines = (
            f"{topic} Q0 {doc} {rank} {1000 - rank} test\n"
            for topic, docs in rankings.items()
            for rank, doc in enumerate(docs, 1)
        )
        self.project.write(name, "".join(lines))
        return f"trec:{name}"

    def record(self, *options, expect=1, command="record", **settings):
        pairs = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        return self.project.harness(command, "paraphrase", *pairs, *options, expect=expect)

    def report(self, run="latest"):
        return self.project.harness("variants", run, "--format", "json").json

    def queries(self, run="latest"):
        return {row["id"]: row for row in self.project.harness("variants", run, "--queries", "--format", "json").json}

    @staticmethod
    def placing(**ranks):
        """Fifty documents, with the named ones at their ranks."""
        named = {rank: doc for doc, rank in ranks.items()}
        return [named.get(rank, f"other-{rank}") for rank in range(1, 51)]


@pytest.fixture
def bench(project):
    return Bench(project)
