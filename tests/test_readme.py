"""The README and the docs, run as a newcomer runs them: from an installed copy, in an empty folder."""

import os
import re
import subprocess
import sys
import sysconfig
import venv

import pytest

import harness
from harness.cli import cli
from tests.support import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def install(source, folder):
    """An environment with the project as pip builds it, which borrows this one's libraries to need no network."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", "install", *options, source], check=True, cwd=folder)
    (folder / "bin/pytest").write_text(f'#!/bin/sh\nexec "{python}" -m pytest "$@"\n')
    (folder / "bin/pytest").chmod(0o755)
    assert str(folder) in shell(folder, "python -c 'import harness; print(harness.__file__)'", cwd=folder).stdout
    return folder


def shell(environment, line, cwd=None):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "GODOT"))}
    variables["PATH"] = f"{environment / 'bin'}{os.pathsep}{os.defpath}"
    return subprocess.run(line, shell=True, cwd=cwd, env=variables, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module")
def from_a_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], check=True, cwd=ROOT)
    return install(next(folder.glob("*.whl")), folder / "venv")


def test_the_demo_prints_what_the_readme_shows(project, from_a_wheel):
    project.write("prompts/godot/classify.j2", "A project's own prompt must not reach the demo.")
    demo = shell(from_a_wheel, "harness demo")
    assert demo.returncode == 0, demo.stderr
    assert set(blocks(README, "text")[0].splitlines()) <= set(demo.stdout.splitlines())
    for suite in ("oracle-inject", "oracle-eval", "paraphrase"):
        assert shell(from_a_wheel, f"harness demo {suite}").stdout.endswith("The recordings reproduce.\n")
    [packages] = from_a_wheel.glob("lib/python*/site-packages")
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"harness", "replay_harness", "borrowed.pth"}


def test_the_demo_runs_from_a_git_install(project, tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    installed = install(f"git+{ROOT.as_uri()}", tmp_path_factory.mktemp("git"))
    assert shell(installed, "harness demo").stdout.endswith("The recordings reproduce.\n")


def test_the_walk_through_goes_from_init_to_a_green_pytest(project, server, from_a_wheel):
    server.script = lambda asked: next(city for country, city in CAPITALS.items() if country in asked.prompt)
    [walk] = (block for block in blocks(README, "sh") if block.startswith("harness init"))
    for line in walk.splitlines():
        if line.startswith("pytest"):
            server.stop()
        done = shell(from_a_wheel, line)
        assert done.returncode == (4 if "exits 4" in line else 0), f"{line}\n{done.stdout}{done.stderr}"
        if line.startswith("harness diff"):
            assert "prompts/capital" in done.stdout
    assert "3 passed" in done.stdout
    assert len(server.asked) == 6


@pytest.mark.parametrize("source", blocks(README + (ROOT / "docs/suites.md").read_text(encoding="utf-8"), "python"))
def test_each_example_suite_records_and_replays(project, server, source):
    server.script = lambda asked: "Paris" if "France" in asked.prompt else "Tea, for two."
    project.write("example.py", source)
    live = harness.record("example.py")
    assert (live.status, harness.replay("example.py").digest) == ("passed", live.digest)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere_and_its_options_exist(page):
    text = page.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\(([\w./-]+)[)#]", text) if not (page.parent / link).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in README
    for name, rest in re.findall(r"(?:^|`)harness ([a-z]+)\b([^`\n#|]*)", text, re.MULTILINE):
        command = cli.get_command(None, name)
        assert command, f"harness {name}"
        parts = [command, *getattr(command, "commands", {}).values()]
        known = {
            option
            for part in parts
            for parameter in part.params
            for option in (*parameter.opts, *parameter.secondary_opts)
        }
        assert set(re.findall(r" (--[a-z-]+)", re.sub(r"(['\"]).*?\1", "", rest))) <= known | {"--help"}, (
            f"harness {name}{rest}"
        )


def test_bundled_suites_import_only_the_public_api_and_their_own_modules():
    for file in (ROOT / "harness/suites").glob("*/*.py"):
        imported = re.findall(r"^\s*(?:from|import) (harness\.[\w.]+)", file.read_text(encoding="utf-8"), re.MULTILINE)
        allowed = ("harness.cli.api", "harness.suites.language", f"harness.suites.{file.parent.name}")
        assert [name for name in imported if not name.startswith(allowed)] == [], file
