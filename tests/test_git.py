"""A team keeps its cassettes in real git."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from harness.storage import writer
from harness.storage.cassette import Cassette
from harness.storage.merging import Sides, merge_sides
from tests.test_cassettes import HEADER, lines_of, quickly

CASSETTE = "cassettes/team.json"
# A file for each case, so that only the cassette can conflict.
SUITE = """
    from pathlib import Path
    from harness import Suite

    suite = Suite("team", cases=[{"id": file.stem, "text": file.read_text()} for file in Path("cases").iterdir()])

    @suite.case
    async def case(ctx, case):
        reply = await ctx.chat(case["text"])
        ctx.verdict("kind", expected=True, actual="RUDE" not in reply.text)
"""


def git(*arguments, expect=0):
    done = subprocess.run(["git", *arguments], capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return (done.stdout + done.stderr).strip()


class Team:
    def __init__(self, project):
        self.project = project

    def record(self, *options, **cases):
        for name, text in cases.items():
            self.project.write(f"cases/{name}", text) if text else Path("cases", name).unlink()
        self.project.harness("record", "team.py", *(options or ["--reuse"]), expect=None)

    def commit(self, *options, on=None, **cases):
        if on:
            git("checkout", "-qb", on, "main")
        self.record(*options, **cases)
        git("add", "-A")
        git("commit", "-qm", "A change")
        return git("rev-parse", "--short=12", "HEAD")

    def replays(self):
        replayed = self.project.harness("replay", "team.py", "--format", "json").json[0]
        with Cassette(Path(CASSETTE)) as cassette:
            assert replayed["digest"] == cassette.header.digest
        return replayed["passed"]


@pytest.fixture
def team(project, server, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.folder / "no-config"))
    git("init", "-qb", "main")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.invalid")
    project.write(".gitignore", "store/\n__pycache__/\n")
    project.write("team.py", SUITE)
    team = Team(project)
    team.commit(**{f"c{number}": f"Hello.\nThis is {number}.\nGoodbye." for number in range(8)})
    return team


@pytest.fixture
def drivers(project, team):
    project.harness("init", "--git")
    git("add", "-A")
    git("commit", "-qm", "Drivers")


@pytest.mark.parametrize("options", [["--reuse"], ["--seed", "0"]], ids=["reuse", "afresh"])
def test_git_alone_merges_changes_to_different_cases(team, options):
    # Every case is some other's neighbour in the file.
    team.commit(*options, on="a", c0="a", c2="a", c4="a", c6="a", new="a")
    team.commit(*options, on="b", c1="b", c3="b", c5="b", c7="b", other="b")
    git("merge", "a", "-m", "Merge")
    assert team.replays() == 10


def contend(team, **ours):
    """Both add a case at one place in the file, which git cannot merge."""
    first, second = sorted((f"n{number}" for number in range(500)), key=lambda id: writer.layout.place_of((id, 0)))[:2]
    team.commit(on="a", c1="theirs", c2=None, **{first: "a"})
    team.commit(on="b", **{second: "b"}, **ours)


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
def test_the_rest_is_merged_offline(project, team, server, command):
    contend(team)
    server.stop()
    assert CASSETTE in git(command, "a", expect=1)
    assert f"`harness merge {CASSETTE}`" in project.harness("replay", "team.py", expect=2).stderr
    assert "merged 9 cases" in project.harness("merge", CASSETTE).stdout
    assert (git("ls-files", "--unmerged"), team.replays()) == ("", 9)


def test_conflict_markers_that_were_committed_are_resolved_too(project, team):
    contend(team)
    git("merge", "a", expect=1)
    git("commit", "-qam", "Merge")
    project.harness("merge", CASSETTE)
    assert team.replays() == 9


def test_the_driver_merges_by_itself_and_leaves_other_json_to_git(project, team, drivers):
    project.write("cassettes/other.json", "[\n1,\n2,\n3\n]\n")
    team.commit()
    contend(team)
    for branch, old, new in (("a", "1", "0"), ("b", "3", "4")):
        git("checkout", "-q", branch)
        project.edit("cassettes/other.json", old, new)
        git("commit", "-qam", "Other")
    git("merge", "a", "-m", "Merge")
    assert (team.replays(), project.read("cassettes/other.json")) == (9, "[\n0,\n2,\n4\n]\n")
    assert "\n+4" in git("diff", "main", "cassettes/other.json")


def test_a_case_that_both_changed_is_named_and_waits_for_a_choice(project, team, drivers):
    contend(team, c1="ours")
    assert "case c1 was changed on both sides" in git("merge", "a", expect=1)
    assert "case c1 was changed" in project.harness("merge", CASSETTE, expect=1).stderr
    assert CASSETTE in git("ls-files", "--unmerged")
    git("checkout", "--theirs", "cases/c1")
    project.harness("replay", "team.py", expect=4)
    project.harness("merge", CASSETTE, "--take", "theirs")
    assert team.replays() == 9


@pytest.mark.parametrize(
    ("option", "value", "cause"), [("--model", "larger", "the model 'scripted'"), ("--seed", "7", "another --seed")]
)
def test_a_clean_merge_of_two_set_ups_is_not_passed_off_as_one_run(project, team, server, option, value, cause):
    team.commit(option, value, on="a")
    team.commit(on="b", new="b")
    git("merge", "a", "-m", "Merge")
    for command, code in ((["replay", "team.py"], 2), (["show", CASSETTE], 2), (["merge", CASSETTE], 1)):
        assert f"case new was recorded with {cause}" in project.harness(*command, expect=code).stderr
    team.record("--only", "c0", option, value)
    project.harness("replay", "team.py", expect=2)
    assert project.run("record", "team.py", "--reuse", option, value)["live_calls"] == 1
    assert team.replays() == 9


def test_a_shared_text_that_git_dropped_is_missed_and_brought_back(project, team, server):
    server.script, long = lambda _: "Fine.", "word " * 30_000
    team.commit(c0=long, c1=long)
    team.commit(on="a", c0="short", c1="short")
    team.commit(on="b", new=long)
    git("merge", "a", "-m", "Merge")
    assert "lacks a text that case 'new' shares" in project.harness("replay", "team.py", expect=2).stderr
    project.harness("merge", CASSETTE)
    assert team.replays() == 9


def test_two_branches_that_each_left_format_1_are_merged(project, team):
    project.harness("export", CASSETTE, "-o", "plain.yaml")
    project.write(CASSETTE, json.dumps(yaml.safe_load(project.read("plain.yaml"))))
    team.commit()
    assert '"format": 1' in project.read(CASSETTE)
    contend(team)
    git("merge", "a", expect=1)
    project.harness("merge", CASSETTE)
    assert team.replays() == 9


def test_a_recording_made_after_the_conflict_is_not_overwritten(project, team):
    contend(team)
    git("merge", "a", expect=1)
    git("checkout", "--ours", CASSETTE)
    team.record()
    assert "needs only `git add`" in project.harness("merge", CASSETTE, expect=2).stderr


def test_cassettes_in_parts_are_merged_diffed_and_read_from_a_revision(project, team, drivers, monkeypatch):
    monkeypatch.setattr(writer, "PART_BYTES", 4000)
    team.commit(c0="again")
    team.commit(on="a", c1="theirs", new="a")
    team.commit(on="b", c2="ours")
    assert "+  user: theirs" in git("diff", "main", "a")
    assert "1 added" in project.harness("diff", f"main:{CASSETTE}", f"a:{CASSETTE}").stdout
    git("merge", "a", expect=1)
    project.harness("merge", CASSETTE)
    git("commit", "-qm", "Merge")
    assert (git("status", "--short"), team.replays()) == ("", 9)


def test_git_diff_shows_a_changed_prompt_as_its_lines(team, drivers):
    team.record(c3="Hello.\nThis is three.\nGoodbye.")
    changed = [line for line in git("diff", CASSETTE).splitlines()[4:] if line[0] in "+-"]
    assert [line[:8] for line in changed[:2]] == ["-Case c3", "+Case c3"]
    assert changed[2:] == ["-    │ This is 3.", "+    │ This is three.", "-    │ THIS IS 3.", "+    │ THIS IS THREE."]


def test_every_command_that_takes_a_run_takes_a_revision(project, team, monkeypatch):
    team.commit(c3="rude")
    old = f"HEAD~1:{CASSETTE}"
    for command in (["show", old, "c3"], ["matrix", old], ["report", old], ["export", old], ["transcripts", old]):
        project.harness(*command)
    project.harness("compare", old, CASSETTE)
    project.harness("import", old, "--store", "other.duckdb")
    assert project.value("SELECT passed FROM runs", "--run", old) == 8
    assert "1 regressed" in project.harness("replay", "team.py", "--baseline", old, expect=1).stdout
    assert project.run("replay", "team.py", "--cassette", old, expect=4)["passed"] == 7
    assert "is in git" in project.harness("record", "team.py", "--cassette", old, expect=2).stderr
    for wrong in (f"HEAD~9:{CASSETTE}", "HEAD:cassettes/nope.json", f"--help:{CASSETTE}"):
        assert f"There is no file {wrong}" in project.harness("show", "--", wrong, expect=2).stderr
    monkeypatch.chdir("cassettes")
    for name in (old, "HEAD~1:team.json", "HEAD~1:./team.json"):
        assert "1 regressed" in project.harness("diff", name, "team.json", expect=1).stdout


@pytest.mark.parametrize("source", [[], ["--run", CASSETTE, "--store", "none.duckdb"]], ids=["log", "git"])
def test_first_broke_names_the_commit_that_brought_the_change(project, team, source):
    def blamed():
        rows = project.harness("sql", "--query", "first-broke", *source, "--format", "json").json
        return {row["case_id"]: (row["git_commit"], row["git_dirty"]) for row in rows}

    before = team.commit(c1="harmless")
    team.record(c3="rude")
    assert blamed() == {"c3": (before, True)}
    culprit = team.commit(c3="rude again")
    team.commit(c2="harmless")
    later = team.commit(c5="rude")
    assert blamed() == {"c3": (culprit, False), "c5": (later, False)}


VERSIONS = st.dictionaries(st.sampled_from("abcde"), st.sampled_from(["one", "two", "3" * 20_000]))


@quickly
@given(VERSIONS, VERSIONS, VERSIONS)
def test_a_merge_keeps_each_sides_changes_with_their_digests(project, monkeypatch, base, ours, theirs):
    monkeypatch.setattr(writer, "PLAIN_BYTES", 0)

    def lines(case_id, answer):
        return lines_of(case_id, [(False, "ask", answer)], "")

    for name, cases in {"base": base, "ours": ours, "theirs": theirs}.items():
        with writer.CassetteWriter(Path(f"{name}.json")) as writing:
            for case in cases.items():
                writing.add(lines(*case))
            writing.save(HEADER)
    with Cassette(Path("base.json")) as b, Cassette(Path("ours.json")) as o, Cassette(Path("theirs.json")) as t:
        merged = merge_sides(Sides(b, o, t), Path("merged.json"))
    versions = {id: (base.get(id), ours.get(id), theirs.get(id)) for id in "abcde"}
    assert merged.contested == [(id, 0) for id, each in versions.items() if len(set(each)) == 3]
    expected = {id: other if own == old else own for id, (old, own, other) in versions.items()}
    with Cassette(Path("merged.json")) as cassette:
        found = [cassette.lines(key)[:5] for key in cassette]
    assert found == [lines(id, answer)[:5] for id, answer in expected.items() if answer]
