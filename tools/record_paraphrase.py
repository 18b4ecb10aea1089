"""Records the shipped paraphrase cassettes again, and writes the golden set's schema.

    python tools/record_paraphrase.py [FOLDER]

The searches are real. The aliases come from a scripted server, which reads paraphrase_aliases.jsonl: a model wrote that
file from the documents, before the queries were written. Never edit it to change how a query fares.
"""

import json
import sys
import tempfile
from pathlib import Path

import harness
from harness.scripted import Asked, ScriptedServer
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.settings import Settings

TOOLS = Path(__file__).absolute().parent


def main(folder: Path) -> None:
    documents = Settings().documents
    written = {row.data["id"]: row.data for row in harness.read_rows(TOOLS / "paraphrase_aliases.jsonl")}

    def script(asked: Asked) -> dict[str, list[str]]:
        [row] = (written[document.id] for document in documents.values() if document.text in asked.prompt)
        return {"english": row["english"], "korean": row["korean"], "other": []}

    with ScriptedServer(script) as server, tempfile.TemporaryDirectory() as scratch:
        for name, expand in (("paraphrase", False), ("paraphrase-expanded", True)):
            result = harness.record(
                "paraphrase",
                cassette=folder / "cassettes" / f"{name}.json",
                store=Path(scratch, "events.duckdb"),
                settings={"expand": expand},
                base_url=server.url,
                model="scripted",
                dialect="generic",
            )
            if result.status not in ("passed", "failed"):
                sys.exit(f"{name} ended {result.status}: {result.problems}")
            print(f"{result.cassette}: {result.counts['passed']} of {result.total} queries are Ok")

    schema = folder / "schemas" / "paraphrase" / "golden.json"
    schema.parent.mkdir(parents=True, exist_ok=True)
    schema.write_text(json.dumps(Query.model_json_schema(), indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else TOOLS.parent)
