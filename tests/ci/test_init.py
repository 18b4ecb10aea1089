"""From an empty folder to a green pytest."""

import subprocess


def test_the_starter_project_goes_from_a_small_real_model_to_a_green_pytest(project, llama, run_pytest, monkeypatch):
    project.harness("init", "evals")
    monkeypatch.chdir(project.folder / "evals")
    live = ("--base-url", llama.url)
    first = project.run("record", "capitals.py", "--name", "before", *live)
    assert project.run("replay", "capitals.py")["digest"] == first["digest"]

    project.edit("evals/prompts/capital.j2", "What is", "Which city is")
    assert "+ Which city is" in project.harness("replay", "capitals.py", expect=4).stdout
    assert project.run("record", "capitals.py", "--reuse", *live)["live_calls"] == 3
    assert "No regression" in project.harness("diff", "before", "latest").stdout
    for folder in (".", "evals", "evals/tests"):
        assert run_pytest(folder=folder).named("passed") == ["france", "italy", "japan"]


def test_the_starter_suite_fails_a_wrong_answer(project, server):
    project.harness("init")
    server.script = lambda asked: "It is Paris."
    summary = project.run("record", "capitals.py", expect=1)
    assert (summary["passed"], summary["failed"]) == (1, 2)


def test_init_overwrites_nothing_and_still_keeps_the_log_out_of_git(project, server):
    own = {".gitignore": "build/\n", "capitals.jsonl": '{"id": 1, "country": "Peru", "capital": "Peru"}\n'}
    own["pyproject.toml"] = '[project]\nname = "mine"\n'
    for name, text in own.items():
        project.write(name, text)
    assert project.harness("init").stdout.count("kept") == 3
    assert "wrote" not in project.harness("init").stdout
    assert {name: project.read(name) for name in own} == own

    project.harness("record", "capitals.py")
    subprocess.run(["git", "init", "-q"], check=True, capture_output=True)
    seen = subprocess.run(["git", "status", "--short", "-uall"], capture_output=True, text=True, check=True).stdout
    assert "cassettes/capitals.json" in seen
    assert "duckdb" not in seen


def test_a_file_in_a_folders_way_is_named(project):
    project.write("prompts", "mine")
    assert "Cannot write prompts/capital.j2" in project.harness("init", expect=2).stderr
    assert project.read("prompts") == "mine"
