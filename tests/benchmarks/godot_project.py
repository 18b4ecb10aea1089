"""Each project in one engine process, and in a process for each script, with the real engines.

python -m tests.benchmarks.godot_project VERSION FOLDER...
"""

import asyncio
import os
import sys
from pathlib import Path

from harness.suites.godot.engines import ENGINES
from harness.suites.godot.inspection import check_project
from harness.suites.godot.project import locate, scripts_in
from harness.suites.godot.reference import load_references
from tests.benchmarks.measuring import print_table


async def timed(references, project, batches, version):
    before, found = sum(os.times()[:4]), {}
    for paths in batches:
        found |= await check_project(references, project, paths, version, trusted=False)
    return found, sum(os.times()[:4]) - before


async def rows(version, folders):
    for engine in ENGINES.values():
        await engine.prove()
    references, table = await load_references(), []
    for folder in folders:
        sources = locate(scripts_in(Path(folder)))
        project, paths = sources[0].project, [source.path for source in sources]
        together, once = await timed(references, project, [paths], version)
        apart, each = await timed(references, project, [[path] for path in paths], version)
        table.append((Path(folder).name, len(paths), once, each, each / once, str(together == apart)))
    return table


if __name__ == "__main__":
    columns = ["Project", "Scripts", "One process, CPU s", "A process each, CPU s", "Ratio", "Same findings"]
    print_table(columns, asyncio.run(rows(int(sys.argv[1]), sys.argv[2:])))
