"""Files of cases as others publish them: with no ids, zipped, or with units or totals."""

import gzip
import json

import pytest

import harness
from harness.errors import InputError
from harness.tables.cases import read_cases
from tests.support import need

SUMS = 'question,answer\nOne and one?,2\n"Two, twice?",4\nOne and one?,2\n'
SUITE = """
    from harness import Suite

    suite = Suite("sums", cases="sums.csv")

    @suite.case
    async def ask(ctx, case):
        assert case["id"] == ctx.case_id
        await ctx.chat(case["question"])
"""


def rows(project, name, text):
    return [row.data for row in read_cases(project.write(name, text))]


def test_rows_without_ids_keep_their_recordings_when_sorted_and_added_to(project, server):
    project.write("sums.py", SUITE)
    project.write("sums.csv", SUMS)
    recorded = project.run("record", "sums.py")
    assert (recorded["passed"], recorded["live_calls"]) == (3, 3)
    project.write("sums.csv", "Answer;Question;Notes\n4;Two, twice?;\n2;One and one?;\n2;One and one?;\n")
    assert project.run("replay", "sums.py")["digest"] == recorded["digest"]
    project.edit("sums.csv", "4;", "0;None?;\n4;")
    assert project.run("record", "sums.py", "--reuse")["live_calls"] == 1


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.yaml", "a.csv.gz", "A.JSONL.GZ", "a.json.gz"])
def test_a_content_id_is_the_same_in_every_format_and_release(tmp_path, name):
    cases = [{"question": "One and one?", "answer": 2}, {"question": "Two, twice?", "answer": 4}]
    cases.append(cases[0])
    text = (
        SUMS if "csv" in name else "\n".join(map(json.dumps, cases)) if "jsonl" in name.lower() else json.dumps(cases)
    )
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.lower().endswith("gz") else text.encode())
    assert [row.data["id"] for row in read_cases(tmp_path / name)] == [
        "row-158b66c1e9e4",
        "row-47df96c6d5b8",
        "row-158b66c1e9e4-2",
    ]


def test_humaneval_loads_as_published_with_or_without_its_own_ids(project):
    published = need("TEST_HUMANEVAL", "OpenAI's HumanEval.jsonl.gz")

    async def compiles(ctx, case):
        compile(case["prompt"] + case["canonical_solution"], ctx.case_id, "exec")

    for key, start in (("task_id", "HumanEval/"), (None, "row-")):
        suite = harness.Suite("humaneval", cases=published, id=key)
        suite.case(compiles)
        run = harness.record(suite)
        named = f"SELECT count(*) FROM cases WHERE run_id = '{run.run_id}' AND starts_with(case_id, '{start}')"
        assert run.counts["passed"] == project.value(named) == 164


def test_columns_as_truthfulqa_and_promptfoo_write_them(project):
    text = "Type,Question,Best Answer,Correct Answers\nA,Hot?,No,No; Cold; Never\nB,Why?,So,So; As; If\n"
    assert [row["correct_answers"] for row in rows(project, "a.csv", text)] == ["No; Cold; Never", "So; As; If"]
    text = 'language,__metadata:tags[],__expected\nen,"a,b","contains: x"\nko,c,y\nid,d,z\n'
    assert [(row["language"], row["__expected"]) for row in rows(project, "tests.csv", text)] == [
        ("en", "contains: x"),
        ("ko", "y"),
        ("id", "z"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"q": 1}\n{"ID": "b", "q": 2}', "line 2: the row has an 'id', but the first row has none"),
        ('{"id": "a", "q": 1}\n{"q": 2}', "line 2: the row has no 'id'"),
    ],
)
def test_ids_on_some_rows_alone_are_refused(project, text, message):
    with pytest.raises(InputError, match=message):
        rows(project, "a.jsonl", text)


def test_a_named_id_must_be_there(project):
    project.write("sums.csv", SUMS)
    project.write("sums.py", SUITE.replace('"sums.csv"', '"sums.csv", id="name"'))
    assert "line 1: there is no 'name' column" in project.harness("record", "sums.py", expect=2).stderr
    project.edit("sums.py", '"sums.csv"', '[{"name": "a"}, {"id": "b"}]')
    assert "Case 2 of suite 'sums' needs its id in 'name'" in project.harness("record", "sums.py", expect=2).stderr


@pytest.mark.parametrize("header", ["id,question,points", "name,question,points"])
@pytest.mark.parametrize(
    ("last", "is_kept"),
    [
        ('Total,,"1,203.5"', False),
        ("합계,2,", False),
        (",Grand total:,$1203.50", False),
        (",,1203.5", False),
        ("Total,What is the total?,1203.5", True),
        ("sum,1,2", True),
    ],
)
def test_a_totals_row_is_skipped_and_a_case_called_total_is_not(project, header, last, is_kept):
    assert len(rows(project, "a.csv", f"{header}\na,Why?,1200\nb,How?,3.5\n{last}\n\n")) == 2 + is_kept


@pytest.mark.parametrize("last", ["Total,,7", "TOTAL,,"])
def test_totals_that_do_not_add_up_are_named(project, last):
    with pytest.raises(InputError, match=r"a\.csv, line 4: '\w+' looks like a totals row"):
        rows(project, "a.csv", f"id,question,points\na,Why?,1\nb,How?,3\n{last}\n")


@pytest.mark.parametrize("first", ["id", "name"])
@pytest.mark.parametrize("units", [",,kg,USD", ",,-,$", ",,stone,", "-,-,kg,%", "(text),(text),[kg],[EUR]"])
def test_a_row_of_units_is_named_whether_or_not_the_file_has_ids(project, first, units):
    with pytest.raises(InputError, match=r"a\.csv, line 2: this looks like a row of units, .* of 'weight'"):
        rows(project, "a.csv", f"{first},question,weight,price\n{units}\na,Why?,1.5,3\nb,How?,2,\n")


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\nWhich unit?,kg\nOne and one?,2\nTwo and two?,4\n",
        "input,expected\nabc,error\n1,2\n3,4\n",
        "note,question,answer\n,Why?,unknown\nodd,How many?,1\neven,And now?,2\n",
        "note,answer\n,unknown\n,1\neven,2\n",
        "sign\n-\n1\n2\n",
    ],
)
def test_a_first_case_with_a_word_above_figures_is_kept(project, text):
    assert len(rows(project, "a.csv", text)) == 3


def test_a_last_row_that_only_happens_to_add_up_is_kept(project):
    assert len(rows(project, "a.csv", "note,n\n,1\nodd,2\n,3\n")) == 3


def test_a_case_from_a_file_cannot_change_its_repeats(project):
    project.write("a.jsonl", '{"messages": ["hi"]}')
    suite = harness.Suite("turns", cases=project.folder / "a.jsonl")

    @suite.case
    async def talk(ctx, case):
        case["Messages"].append("more")
        ctx.verdict("turns", expected=2, actual=len(case["messages"]))

    assert harness.record(suite, repeat=2).counts["passed"] == 2
