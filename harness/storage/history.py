"""What git knows of a cassette's past: its earlier versions, and the commit that brought each run."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.errors import CassetteError
from harness.storage import git
from harness.storage.cassette import Cassette
from harness.storage.format import parts_folder
from harness.storage.log import Log

logger = logging.getLogger("harness")

MOST_COMMITS = 100
_SHORT = 12


class Version(NamedTuple):
    cassette: Cassette
    """Its origin names the commit that brought it."""
    at_us: int


def versions(latest: Cassette, now_us: int) -> Iterator[Version]:
    """Along the first parents, oldest first, and ending with `latest`. Each is open until the next is asked for."""
    revision, name = git.revision_and_name(latest.path)
    commits = _commits("--first-parent", "--end-of-options", revision, "--", git.pathspec(name))
    if len(commits) == MOST_COMMITS:
        logger.warning("Only the last %s commits of %s are read.", MOST_COMMITS, latest.path)
    at_us = 0
    for commit, seconds in commits:
        # Runs are ordered by time, and commits need not be.
        at_us = max(at_us + 1, seconds * 10**6)
        try:
            with Cassette(Path(f"{commit}:{name}")) as version:
                if commit == commits[-1][0] and version.header == latest.header:
                    yield Version(_brought_by(latest, commit, is_dirty=False), at_us)
                    return
                version.check_is_one_run()
                yield Version(_brought_by(version, commit, is_dirty=False), at_us)
        except CassetteError as error:
            logger.warning("Commit %s is left out. %s", commit, error)
    if commits:
        _brought_by(latest, git.object_id(revision) or "", is_dirty=True)
    yield Version(latest, max(at_us + 1, now_us))


def _brought_by(cassette: Cassette, commit: str, *, is_dirty: bool) -> Cassette:
    origin = cassette.header.origin.model_copy(update={"git_commit": commit[:_SHORT], "git_dirty": is_dirty})
    cassette.header = cassette.header.model_copy(update={"origin": origin})
    return cassette


def commits_of_runs(log: Log) -> dict[str, str]:
    """For each run that was recorded on a dirty tree, the first commit whose cassette holds it."""
    dirty = """
        SELECT data ->> 'cassette', list(run_id) FROM events
        WHERE seq = 0 AND (data ->> '$.origin.git_dirty') = 'true' AND (data ->> 'mode') <> 'replay' GROUP BY ALL
    """
    found: dict[str, str] = {}
    for cassette, run_ids in log.select(dirty).rows:
        files = (cassette, parts_folder(Path(cassette)))
        if not (commits := [commit for commit, _ in _commits("--topo-order", "--", *files)]):
            continue
        try:
            held = git.git("grep", "-aoE", "--no-color", '"run_id": ?"[0-9a-f]{12}"', *commits, "--", *files)
        except git.GitError:
            continue
        # Each line begins with its commit, and they come in the order given.
        first = {line[-13:-1]: line.partition(":")[0] for line in reversed(held.splitlines())}
        found |= {run_id: first[run_id] for run_id in run_ids if run_id in first}
    return found


def _commits(*which: str | Path) -> list[tuple[str, int]]:
    """Each with its time, oldest first. Empty outside a repository."""
    try:
        listed = git.git("log", f"-{MOST_COMMITS}", "--no-follow", "--no-show-signature", "--format=%H %ct", *which)
    except git.GitError:
        return []
    return [(commit[:_SHORT], int(seconds)) for commit, seconds in map(str.split, reversed(listed.splitlines()))]
