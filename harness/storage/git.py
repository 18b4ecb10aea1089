"""Asks git for the files of other revisions."""

import subprocess
import tempfile
from pathlib import Path
from typing import IO

from harness.errors import CassetteError


class GitError(CassetteError):
    """Git is missing, or said no."""


def git(*arguments: str | Path, into: IO[bytes] | None = None) -> str:
    """Returns what it printed, unless that goes `into` a file."""
    try:
        done = subprocess.run(
            ["git", *arguments], stdin=subprocess.DEVNULL, stdout=into or subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from error
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: "))
    return (done.stdout or b"").decode(errors="surrogateescape").strip()


def object_id(name: str) -> str | None:
    """None if git knows no such commit or file."""
    try:
        return git("rev-parse", "--verify", "--quiet", "--end-of-options", name)
    except GitError:
        return None


def is_in_a_revision(path: Path) -> bool:
    """Whether it is REV:PATH, and not a file whose name holds a colon."""
    revision, colon, _ = path.as_posix().rpartition(":")
    return bool(colon) and not path.exists() and object_id(revision) is not None


def open_file(path: Path) -> IO[bytes]:
    """A file, or REV:PATH. As in git, PATH starts at the repository's root; failing that, at the working folder."""
    revision, colon, name = path.as_posix().rpartition(":")
    if not colon or path.anchor or path.exists():
        return path.open("rb")
    from_here = f"{revision}:./{name}"
    is_only_here = object_id(path.as_posix()) is None and object_id(from_here) is not None
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        # With filters, a file in Git LFS comes back whole.
        git("cat-file", "--filters", "--end-of-options", from_here if is_only_here else path.as_posix(), into=copy)
    except GitError as error:
        copy.close()
        raise GitError(f"There is no file {path}, and git cannot give it: {str(error).rstrip('.')}.") from None
    copy.seek(0)
    return copy
