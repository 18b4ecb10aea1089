"""Runs `harness`, and kills it with SIGKILL at a chosen line: python -m tests.live.victim MOMENT ARGUMENTS...

MOMENT is JSON: [file, line, which time it is reached, seconds to wait]. The wait lets a kill land inside DuckDB.
Given a path in its place, the command runs to its end, and writes there how often each line was reached.
"""

import atexit
import json
import os
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

FILES = (
    "run/case.py",
    "storage/journal.py",
    "storage/fold.py",
    "storage/database.py",
    "storage/writer.py",
    "run/run.py",
)


def main():
    moment = sys.argv.pop(1)
    *target, seconds = json.loads(moment) if moment.startswith("[") else (None, 0)
    reached = Counter()

    def at_line(frame, event, _):
        place = "/".join(Path(frame.f_code.co_filename).parts[-2:]), frame.f_lineno
        reached[place] += event == "line"
        if event == "line" and [*place, reached[place]] == target:
            timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))
            timer.start()
            if not seconds:
                timer.join()
        return at_line

    import harness.cli.running

    if target == [None]:
        atexit.register(lambda: Path(moment).write_text(json.dumps([[*at, n] for at, n in reached.items() if n])))
    sys.settrace(lambda frame, *_: at_line if frame.f_code.co_filename.endswith(FILES) else None)
    harness.cli.main()


if __name__ == "__main__":
    main()
