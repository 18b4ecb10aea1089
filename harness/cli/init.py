import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from harness.encoding import for_terminal
from harness.errors import HarnessError

_STARTER = Path(__file__).parent / "starter"
_EXAMPLE = ("capitals.py", "capitals.jsonl", "prompts/capital.j2", "tests/test_capitals.py")
_NEXT = (
    "export HARNESS_BASE_URL=http://127.0.0.1:8080/v1   # any OpenAI-compatible server",
    "harness record capitals.py                         # asks it once, and writes cassettes/capitals.json",
    "pytest                                             # replays the cassette, offline",
)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(folder: Path) -> None:
    """Write a small project into FOLDER: a suite, its cases, a prompt, a test and ignore rules.

    A file that is already there is left as it is.
    """
    for name, source in list(_files(folder)):
        path = folder / name
        outcome = "wrote" if _create(path, _STARTER / source) else "kept "
        click.echo(for_terminal(f"{outcome} {path}"))
    enter = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    click.echo(for_terminal("\n  ".join(["\nNext:", *enter, *_NEXT])), err=True)


def _files(folder: Path) -> Iterator[tuple[str, str]]:
    """Each file, and its source. Two sources have other names, lest tools obey them inside the package."""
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
