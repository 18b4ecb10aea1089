"""Asks git for the state of the work tree, and for the files of other revisions."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Any

from harness.errors import CassetteError
from harness.project import relative
from harness.services.secrets import Secrets

_BUFFER = 1 << 16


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


def state(folder: Path) -> dict[str, Any]:
    """As fields of an Origin. A run does not wait long for them, and does without."""
    status = "--no-optional-locks status --porcelain=v2 --branch --no-ahead-behind -uno -- :/ :!cassettes"
    try:
        command = ["git", "-C", str(folder), *status.split()]
        answer = subprocess.run(command, capture_output=True, timeout=5, env=Secrets().child_environment()).stdout
    except OSError, subprocess.TimeoutExpired:
        return {}
    if not (commit := re.match(rb"# branch\.oid ([0-9a-f]{12})", answer)):
        return {}
    return {"git_commit": commit[1].decode(), "git_dirty": any(line[:1] != b"#" for line in answer.splitlines())}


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


def revision_and_name(path: Path) -> tuple[str, str]:
    """As git takes them. PATH starts at the repository's root, as in git, or failing that at the working folder."""
    if path.exists():
        return "HEAD", f"./{relative(path)}"
    revision, _, name = path.as_posix().rpartition(":")
    is_only_here = object_id(path.as_posix()) is None and object_id(f"{revision}:./{name}") is not None
    return revision, f"./{name}" if is_only_here else name


def pathspec(name: str) -> str:
    return f":(literal){name}" if name.startswith(("./", "../")) else f":(top,literal){name}"


def open_file(path: Path) -> IO[bytes]:
    """A file, or REV:PATH."""
    if ":" not in str(path) or path.anchor or path.exists():
        return path.open("rb", _BUFFER)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        # With filters, a file in Git LFS comes back whole.
        git("cat-file", "--filters", "--end-of-options", ":".join(revision_and_name(path)), into=copy)
    except GitError as error:
        copy.close()
        raise GitError(f"There is no file {path}, and git cannot give it: {str(error).rstrip('.')}.") from None
    copy.seek(0)
    return copy


def open_part(name: str) -> IO[bytes]:
    """Git hands a driver a cassette's first file alone. A part is named for its content, so any revision's will do."""
    pattern = f":(top,glob)**/*.parts/{name}"
    anywhere = ("--ignore-missing", "--all", "MERGE_HEAD", "FETCH_HEAD")
    listing = ("-m", "--no-renames", "--no-follow", "--diff-filter=A", "--name-only", "--format=%H", "-z")
    if added := git("log", "-1", *listing, *anywhere, "--", pattern):
        commit, path, *_ = added.split("\0")
        return open_file(Path(f"{commit}:{path.lstrip()}"))
    if staged := git("ls-files", "--full-name", "-z", "--", pattern):
        return open_file(Path(":0:" + staged.partition("\0")[0]))
    raise GitError(f"No revision holds {name}, which is a part of the cassette.")
