import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from harness.encoding import for_terminal
from harness.errors import HarnessError
from harness.storage.git import GitError, git

_STARTER = Path(__file__).parent / "starter"
_EXAMPLE = ("capitals.py", "capitals.jsonl", "prompts/capital.j2", "tests/test_capitals.py")
_NEXT = (
    "export HARNESS_BASE_URL=http://127.0.0.1:8080/v1   # any OpenAI-compatible server",
    "harness record capitals.py                         # asks it once, and writes cassettes/capitals.json",
    "pytest                                             # replays the cassette, offline",
)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
@click.option("--git", "git_alone", is_flag=True, help="Only set up git to merge and diff cassettes, as after a clone.")
def init(folder: Path, git_alone: bool) -> None:
    """Write a small project into FOLDER, and set up git to merge and diff its cassettes.

    The project is a suite, its cases, a prompt, a test and ignore rules. A file that is already there is left as it is.
    """
    files = [] if git_alone else list(_files(folder))
    for name, source in [*files, ("cassettes/.gitattributes", "gitattributes")]:
        path = folder / name
        outcome = "wrote" if _create(path, _STARTER / source) else "kept "
        click.echo(for_terminal(f"{outcome} {path}"))
    _set_up_drivers(folder)
    if git_alone:
        return
    enter = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    click.echo(for_terminal("\n  ".join(["\nNext:", *enter, *_NEXT])), err=True)


def _set_up_drivers(folder: Path) -> None:
    """By this Python's own path, since an editor's git may not know the virtual environment."""
    harness = f"{shlex.quote(Path(sys.executable).as_posix())} -P -m harness"
    settings = {
        "merge.harness.driver": f"{harness} merge --driver %O %A %B %P",
        "diff.harness.textconv": f"{harness} transcripts",
        "diff.harness.xfuncname": "^Case [^,]*",
    }
    try:
        for name, value in settings.items():
            git("-C", folder, "config", "--local", name, value)
    except GitError:
        click.echo("Once this is a git repository, `harness init --git` has git merge and diff cassettes.", err=True)
        return
    click.echo("set   merge.harness and diff.harness in git's settings")
    if b"merge=harness" not in (attributes := folder / "cassettes/.gitattributes").read_bytes():
        click.echo(for_terminal(f"Add to {attributes}:\n{(_STARTER / 'gitattributes').read_text()}"), err=True)


def _files(folder: Path) -> Iterator[tuple[str, str]]:
    """Each file, and its source. Some sources have other names, lest tools obey them inside the package."""
    yield from zip(_EXAMPLE, _EXAMPLE, strict=True)
    yield ".gitignore", "gitignore"
    if (folder / ".gitignore").is_file() and b"*.duckdb" not in (folder / ".gitignore").read_bytes():
        yield "store/.gitignore", "gitignore"
    # A new pyproject.toml would change how pip builds a project that has none.
    if not (folder / "setup.py").exists():
        yield "pyproject.toml", "pyproject.txt"


def _create(path: Path, source: Path) -> bool:
    if path.exists() or path.is_symlink():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(source.read_bytes())
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror} ({error.filename}).") from error
    return True
