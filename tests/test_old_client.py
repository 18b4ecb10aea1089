"""The log is a public interface, and people open it with whichever DuckDB they have."""

import json
import re
import subprocess
import sys

from harness.manifest import bundled_manifest
from harness.storage.database import view_files
from tests.support import need

# Prints the client's version, and the number of rows that each view and table macro gives, or its error.
READ_EVERYTHING = """
import duckdb, json
log = duckdb.connect("store/events.duckdb", read_only=True)
log.execute("SET threads = 1")
log.execute("CREATE TEMP TABLE sample AS SELECT 'm' AS measure, 'c' || i AS case_id, i / 2 AS value FROM range(4) t(i)")
[(first,), (second,)] = log.sql("SELECT run_id FROM runs WHERE label LIKE 'demo-godot%' ORDER BY label").fetchall()
log.execute("CREATE TEMP TABLE paired AS SELECT measure, case_id, value > 0 AS label, value > 1 AS judged FROM sample")
given = dict(run=repr(second), run_ids=[first, second], hashes=[""], cutoffs=[1], pairs="'paired'")
given |= dict.fromkeys(["samples", "outcomes", "differences"], "'sample'")
sources = [name for (name,) in log.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()]
for name, parameters in json.load(open("macros.json")):
    sources.append(f"{name}({', '.join(str(given.get(each, repr(first))) for each in parameters)})")
found = {"tables": len(log.sql("SHOW TABLES").fetchall())}
for source in sources:
    try:
        found[source] = len(log.sql(f"SELECT COLUMNS(*)::VARCHAR FROM {source}").fetchall())
    except duckdb.Error as error:
        found[source] = str(error).partition(':')[0]
print(json.dumps([duckdb.__version__, found]))
"""


def read_with(python):
    done = subprocess.run([python, "-c", READ_EVERYTHING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_duckdb_1_4_reads_every_view_and_macro_as_the_newest_does(project):
    old_client = need("TEST_OLD_DUCKDB", "the path of a Python that has duckdb 1.4.2")
    for demo in bundled_manifest().demos:
        project.harness("demo", demo)
    script = "".join(file.read_text() for file in view_files())
    macros = re.findall(r"^CREATE OR REPLACE MACRO (\w+)\((.*?)\) AS TABLE", script, re.MULTILINE)
    required = [(name, [word for word in listed.split(", ") if word.isidentifier()]) for name, listed in macros]
    project.write("macros.json", json.dumps(required))
    (version, old), (_, new) = read_with(old_client), read_with(sys.executable)
    assert version == "1.4.2"
    assert len(macros) > 10
    assert [source for source, rows in new.items() if type(rows) is not int] == []
    assert old == new
