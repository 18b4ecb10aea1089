"""Why two runs differ."""

import pytest

from harness.scripted import Raw


def test_an_edited_prompt_is_named_with_its_text_diff(quiz, project):
    quiz.record("a")
    project.edit("prompts/ask.j2", "kind", "strict")
    quiz.record("b", c1="no", c2="no")
    [cause] = quiz.table("causes")
    assert (cause["cause"], cause["cases"], cause["regressed"]) == ("prompts/ask changed", 8, 2)
    shown = quiz.diff(expect=1).stdout
    assert "Case c1, step ask: prompts/ask changed" in shown
    assert "  - Be kind.\n  + Be strict.\n" in shown
    assert [row["what"] for row in quiz.table("setup")] == ["prompts/ask"]


def test_an_edited_include_is_named(quiz, project):
    project.edit("prompts/ask.j2", "Be kind.", "{% include 'tone' %}")
    for name in "ab":
        project.write("prompts/tone.j2", f"Tone {name}")
        quiz.record(name)
    assert quiz.causes() == {"prompts/tone changed": 8}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ctx.repeat))", "ctx.repeat), temperature=0.1)", "temperature changed"),
        ("ctx.repeat))", "ctx.repeat), choices=['yes', 'no'])", "schema changed"),
        ('id=case["id"]', 'id="the " + case["id"]', "input to prompts/ask changed"),
        ('expected="yes"', 'expected="no"', "suite logic changed"),
        ("# more", "await ctx.call(len, 'x')", "call to len added"),
    ],
)
def test_a_change_of_code_is_told_by_what_it_changed(quiz, old, new, cause):
    quiz.record("a")
    quiz.edit(old, new)
    quiz.record("b")
    assert quiz.causes() == {cause: 8}


def test_another_seed_and_another_model_are_named(quiz, server):
    quiz.record("a")
    server.models = lambda _: Raw(200, {"data": [{"id": "larger", "owned_by": "scripted"}]})
    quiz.record("b", "--seed", 5)
    assert quiz.causes() == {"model, seed changed": 8}
    setup = {row["what"]: (row["value_a"], row["value_b"]) for row in quiz.table("setup")}
    assert setup == {"seed": ("0", "5"), "default model": ("scripted", "larger")}


def test_the_first_parting_is_the_cause_and_later_ones_are_not(quiz):
    quiz.add("with ctx.step('check'): await ctx.call(len, reply.text)")
    quiz.record("a")
    quiz.record("b", c4="no")
    [case] = quiz.table("cases")
    assert (case["case_id"], case["step"], case["cause"]) == ("c4", "ask", "drift in the model")


def test_a_call_put_before_the_others_does_not_make_them_look_changed(quiz):
    quiz.add("await ctx.call(len, 'one')")
    quiz.record("a")
    quiz.edit("await ctx.call(len, 'one')", "await ctx.call(len, 'zero'); await ctx.call(len, 'one')")
    quiz.record("b")
    assert quiz.causes() == {"call to len added": 8}


def test_a_new_engine_version_is_told_from_drift(quiz):
    quiz.edit("import Suite", "import Function, Suite")
    quiz.add("await ctx.call(Function('rules', lambda: 'old', version='1'))")
    quiz.record("a")
    quiz.edit("'old', version='1'", "'new', version='2'")
    quiz.record("b")
    assert quiz.causes() == {"new version of rules": 8}
    assert quiz.table("setup") == [{"what": "rules version", "value_a": "1", "value_b": "2"}]


def test_a_changed_setting_is_named_beside_what_it_did(quiz):
    quiz.edit("import Suite", "import Suite\nimport pydantic\nclass Settings(pydantic.BaseModel): want: str = 'yes'")
    quiz.edit("range(8)]", "range(8)], settings=Settings")
    quiz.edit('expected="yes"', "expected=ctx.settings.want")
    quiz.record("a")
    quiz.record("b", "--set", "want=no")
    assert quiz.causes() == {"suite logic changed, with setting want": 8}
    assert quiz.table("setup") == [{"what": "setting want", "value_a": "yes", "value_b": "no"}]


def test_shared_work_is_a_cause_and_a_cost_but_no_test_case(quiz):
    quiz.add(
        "async def index(ctx): return (await ctx.chat('index c99/0')).text",
        "ctx.verdict('indexed', expected='yes', actual=await ctx.shared('index', index))",
    )
    quiz.record("a")
    quiz.record("b", c99="no")
    assert {case for case, _ in quiz.changes(expect=1)} == {f"c{n}" for n in range(8)}
    assert quiz.causes() == {"shared:index changed": 8, "drift in the model": 1}
    assert [(row["shared"], row["calls"]) for row in quiz.table("costs")] == [(False, 8)] * 2 + [(True, 1)] * 2
