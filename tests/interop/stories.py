"""What the tests of this folder do again and again."""

import textwrap


def write_suite(project, body, *, above="", cases=1):
    """A suite, `existing.py`, whose case function has this body. `URL` is the scripted server, with no path."""
    head = f"""
        import asyncio, json, os, threading
        from concurrent.futures import ThreadPoolExecutor
        from harness import Suite

        URL = os.environ["SERVER"]
        suite = Suite("existing", cases=[{{"id": f"c{{n}}"}} for n in range({cases})])
    """
    function = "@suite.case\nasync def case(ctx, case):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    project.write("existing.py", "\n".join([textwrap.dedent(head), textwrap.dedent(above), function, ""]))


def record_and_replay(project, server, *options):
    """Records, replays with the server stopped, and returns the recording's calls."""
    live = project.run("record", "existing.py", "--name", "live", *options)
    server.stop()
    replayed = project.run("replay", "existing.py", *options)
    assert (replayed["digest"], replayed["live_calls"]) == (live["digest"], 0)
    return project.sql("FROM calls WHERE source = 'live' ORDER BY case_id, position")


def messages(project):
    """Of the latest run's cases."""
    latest = "SELECT run_id FROM runs ORDER BY started_at DESC LIMIT 1"
    return [row["message"] for row in project.sql(f"FROM cases WHERE run_id = ({latest}) ORDER BY case_id")]


def line_of(project, text):
    [number] = [n for n, line in enumerate(project.read("existing.py").splitlines(), 1) if text in line]
    return f"existing.py, line {number}"


def everything_stored(project):
    """The cassettes, and every event and body in the log."""
    files = "".join(path.read_text(encoding="utf-8") for path in project.folder.glob("cassettes/*"))
    return files + str(project.sql("FROM whole_events")) + str(project.sql("FROM bodies"))
