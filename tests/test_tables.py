import csv
import json
import subprocess
import sys
from typing import Literal

import duckdb
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from harness.errors import InputError
from harness.tables import read_document, read_models, read_rows

CLEAN = [{"id": "007", "question": "수도는?", "answer": "no"}, {"id": "b", "question": "Why", "answer": "2024-01-02"}]
CSV = "id,question,answer\n007,수도는?,no\nb,Why,2024-01-02\n"
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in CLEAN)
YAML = "- id: 007\n  question: 수도는?\n  answer: no\n- id: b\n  question: Why\n  answer: 2024-01-02\n"


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def rows(path, **options):
    return [row.data for row in read_rows(path, **options)]


def refusal(read, *args, **options):
    with pytest.raises(InputError) as caught:
        list(read(*args, **options))
    return str(caught.value)


SAVED = {
    "clean.csv": CSV,
    "사례.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": CSV.replace(",", ";"),
    "tabs.csv": CSV.replace(",", "\t"),
    "clean.tsv": CSV.replace(",", "\t"),
    "spaced.csv": CSV.replace(",", ", "),
    "declared.csv": "sep=;\n" + CSV.replace(",", ";"),
    "title.csv": "Capitals,,\n" + CSV,
    "title-with-comma.csv": "Capitals, second draft\n\n" + CSV,
    "blank-rows.csv": "\n" + CSV.replace("\n", "\n,,\n \n"),
    "trailing-separators.csv": CSV.replace("\n", ",,\n"),
    "headers.csv": CSV.replace("id,question,answer", "ID, Question , ANSWER"),
    "joined.csv": CSV.replace("\nb,", "\nid,question,answer\nb,"),
    "pandas.csv": ",id,question,answer\n0,007,수도는?,no\n1,b,Why,2024-01-02\n",
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n "),
    "headers.jsonl": JSONL.replace('"id"', '"ID"').replace('"answer"', '"Answer "', 1),
    "clean.json": json.dumps(CLEAN),
    "lines.json": JSONL,
    "clean.yaml": YAML,
    "documents.yml": yaml.safe_dump_all(CLEAN),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(save, name):
    path = save(name, SAVED[name])
    assert rows(path, fields=["question", "answer"]) == CLEAN
    for key in ("id", None):
        found = rows(path, key=key)
        assert [{field: row[field] for field in CLEAN[0]} for row in found] == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.csv", 'Title\n\nid,q\na,"one\ntwo"\n\nb,x\n', [4, 7]),
        ("a.jsonl", '\n{"id": "a"}\n\n{"id": "b"}', [2, 4]),
        ("a.json", '{"v": 1, "cases": [\n{"id": "a",\n"q": "]"},\n{"id": "b"}]}', [2, 4]),
        ("a.yaml", "# Cases\ncases:\n- id: a\n  q: x\n- id: b\n", [3, 5]),
        ("a.yaml", "a:\n  q: x\nb:\n  q: y\n", [1, 3]),
    ],
)
def test_rows_know_their_line(save, name, content, lines):
    found = [(row.data["id"], row.place) for row in read_rows(save(name, content))]
    assert found == [(row_id, f"{name}, line {line}") for row_id, line in zip("ab", lines, strict=True)]


def test_lookups_forgive_spelling_and_keys_stay_as_typed(save):
    [row] = rows(save("a.jsonl", '{"id": 7, "userName": "kim", "Q": 1, "q": 2, "_id": 3}'))
    assert row == {"id": "7", "userName": "kim", "Q": 1, "q": 2, "_id": 3}
    assert row["userName"] == row["user_name"] == row.get("User Name") == "{username}".format_map(row) == "kim"
    assert "USERNAME" in row and "user" not in row and row.get("user", 5) == 5
    with pytest.raises(KeyError, match="Q or q"):
        row[" q"]


def test_aliases_rename_columns(save):
    assert rows(save("a.csv", "Doc ID,text\n1,x\n"), aliases={"doc_id": "id"}) == [{"id": "1", "text": "x"}]


def test_numeric_ids_keep_their_spelling_and_other_numbers_are_numbers(save):
    for path in save("a.jsonl", '{"id": 1.10, "n": [1.10]}'), save("a.yaml", "- {id: 1.10, n: [1.10]}"):
        assert json.dumps(rows(path)) == '[{"id": "1.10", "n": [1.1]}]'


def test_yaml_words_stay_words(save):
    [row] = rows(save("a.yaml", "- {id: true, on: [no, Off, 12:30, 010, 0x1F, '5', !!str 6, 7, -1e3, True, ~]}"))
    assert row == {"id": "true", "on": ["no", "Off", "12:30", "010", "0x1F", "5", "6", 7, -1000.0, True, None]}


def test_yaml_rows_merge_defaults_without_sharing_them(save):
    first, second = rows(
        save("a.yaml", "base: &b {tags: [x], n: 1}\ncases:\n- {id: a, <<: *b}\n- {n: 2, <<: *b, id: b}")
    )
    first["tags"].append("y")
    assert second == {"id": "b", "tags": ["x"], "n": 2}


def test_cells_keep_their_text(save):
    path = save("a.csv", 'id,code,note\r\na,"if x:\r\n\tpass",  kept \r\nb,short\r\nc,' + "x" * 200_000 + ",\r\n")
    assert [(row["code"], row["note"]) for row in rows(path)] == [
        ("if x:\n\tpass", "  kept "),
        ("short", ""),
        ("x" * 200_000, ""),
    ]


def test_tsv_may_be_quoted_or_not(save):
    path = save("a.tsv", 'id\terror\na\t"yield" was removed\nb\t"one\ttwo"\n')
    assert [row["error"] for row in rows(path)] == ['"yield" was removed', "one\ttwo"]


def test_a_single_column_is_not_split_at_punctuation_in_its_text(save):
    assert rows(save("a.csv", "prompt\nfirst; second\nthird; fourth\n"), key=None) == [
        {"prompt": "first; second"},
        {"prompt": "third; fourth"},
    ]


def test_parquet_values_come_back_as_json_types(tmp_path):
    folder = tmp_path / "lang=ko"
    folder.mkdir()
    duckdb.sql(
        """SELECT 7 AS "ID", '소' AS q, DATE '2024-01-02' AS day, TIMESTAMPTZ '2024-01-02 09:00:00+09' AS seen,
        1.5::DECIMAL(4, 2) AS price, 'nan'::DOUBLE AS gap, [{'a': 1}] AS nested"""
    ).write_parquet(str(folder / "사례[1].parquet"))
    [row] = read_rows(folder / "사례[1].parquet")
    assert row.place == "사례[1].parquet, row 1"
    assert row.data == {
        "id": "7",
        "q": "소",
        "day": "2024-01-02",
        "seen": "2024-01-02 00:00:00+00",
        "price": 1.5,
        "gap": None,
        "nested": [{"a": 1}],
    }


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
REFUSED = {
    "twice.csv": ("id,q\na,1\nb,2\na ,3\n", ", line 4: the id 'a' is already on line 2"),
    "twice.jsonl": ('{"id": 7}\n{"id": "7"}', ", line 2: the id '7' is already on line 1"),
    "empty-id.csv": ("id,q\n,1\n", ", line 2: the id is empty"),
    "no-id.csv": ("Title\nname;q\na;1\n", ", line 2: there is no 'id' column. The header has ['name', 'q']"),
    "no-id.yaml": ("- id: a\n- q: b\n", ", line 2: the row has no 'id'"),
    "list-id.json": ('[{"id": [1]}]', ", line 1: the id must be text or a number"),
    "headers.csv": ("id,q,q \na,1,2\n", ", line 1: 'q' and 'q ' name the same field"),
    "long-row.csv": ("id,q\na,one, two\n", ", line 2: cell 3, ' two', has no header"),
    "footer.csv": ("id,q\na,1\n1 row\n", ", line 3: '1 row' is one cell"),
    "quote.csv": ('id,q\na,"one\nb,two\n', ", line 2: a cell opens with a quote"),
    "korean.csv": ("id,q\na,소\n".encode("cp949"), ", line 2: the text is not UTF-8"),
    "cut.jsonl": ('{"id": "a"}\n{"id": "b', ", line 2: not valid JSON at column 8"),
    "two.jsonl": ('{"id": "a"}{"id": "b"}', ", line 1: not valid JSON at column 12"),
    "text.jsonl": ('"a"', ", line 1: expected a row of named fields"),
    "half.jsonl": ('{"id": "\\ud83d"}', ", line 1: '\\ud83d' is half of a character"),
    "nan.json": ('[{"id": "a"},\n{"id": "b",\n"n": NaN}]', ", line 3: 'NaN' is not a finite number"),
    "keys.json": ('[\n{"id": "a", "q": 1, "q": 2}]', ", line 2: the key 'q' appears twice"),
    "keys.yaml": ("- id: a\n  q: 1\n  q: 2\n", ", line 3: the key 'q' is already on line 2"),
    "lists.yaml": ("train: [{id: a}]\ntest: [{id: b}]\n", ", line 1: cannot tell which"),
    "outer-id.yaml": ("id: suite\ncases: [{id: a}]\n", ", line 1: cannot tell whether this is one row"),
    "comma.json": ('[{"id": "a",}]', ", line 1: not valid JSON at column 1"),
    "colon.yaml": ("- id: a\n  q: Note: this\n", ", line 2: not valid YAML"),
    "control.yaml": ("- id: 소소소소\n  q: \x1b\n", ", line 2: not valid YAML"),
    "template.yaml": ("- id: a\n  q: {{name}}\n", ", line 2: a key must be text"),
    "code.yaml": ("- id: !!python/name:os.getcwd\n", ", line 1: the tag"),
    "loop.yaml": ("- &a {id: a, q: *a}\n", ", line 1: *a names no finished anchor"),
    "bomb.yaml": (BOMB, ", line 19: aliases expand to more than"),
    "deep.yaml": ("[" * 100_000, ", line 1: values are nested more than 100"),
    "deep.json": ("[" * 100_000, ", line 1: values are nested more than 100"),
    "deep.jsonl": ('{"id": "a", "q": ' + "[" * 100 + "]" * 100 + "}", ", line 1: values are nested more than 100"),
    "text.parquet": (CSV, ": not a readable Parquet file"),
    "book.xlsx": ("", ": unknown kind of file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_place_and_cause(save, name):
    content, message = REFUSED[name]
    assert refusal(read_rows, save(name, content)).startswith(name + message)


def test_an_endless_line_is_refused(save):
    assert "line 1: the line is longer than" in refusal(read_rows, save("a.jsonl", " " * 16_000_001))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "yaml", "parquet"])
def test_a_missing_file_is_named(tmp_path, suffix):
    assert f"gone.{suffix}: cannot read the file" in refusal(read_rows, tmp_path / f"gone.{suffix}")


class Engine(BaseModel):
    version: str


class Item(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str
    answer: str = Field(default="", validation_alias="expected")
    doc_ids: list[str] = []
    weight: float = 1
    hard: bool = False
    lang: Literal["ko", "en"] | None = None
    engine: Engine | None = None


def test_cells_become_the_models_types(save):
    path = save(
        "a.csv",
        "ID,Expected,Doc IDs,Weight,Hard,Lang,Engine\n"
        'a,[1],007 | x,0.5,TRUE, KO,"{""version"": 4.10}"\nb,,x;y,,no,,\nc,,"[1, ""x|y""]",,,,\nd,,x,,,,\n',
    )
    assert [item.model_dump(exclude_unset=True) for item, _ in read_models(path, Item)] == [
        {
            "id": "a",
            "answer": "[1]",
            "doc_ids": ["007", "x"],
            "weight": 0.5,
            "hard": True,
            "lang": "ko",
            "engine": {"version": "4.10"},
        },
        {"id": "b", "doc_ids": ["x", "y"], "hard": False},
        {"id": "c", "doc_ids": ["1", "x|y"]},
        {"id": "d", "doc_ids": ["x"]},
    ]


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.jsonl"])
def test_numbers_serve_text_fields_as_typed(save, name):
    text = '{"id": 1, "answer": true, "doc_ids": 1.50, "weight": 2.50, "hard": null, "engine": {"Version": 4.10}}'
    [(item, place)] = read_models(save(name, text), Item)
    assert item == Item(id="1", expected="true", doc_ids=["1.50"], weight=2.5, engine=Engine(version="4.10"))
    assert place == f"{name}, line 1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,weight\na,heavy\n", "weight: Input should be a valid number"),
        ("id,weight\na,NaN\n", "weight: 'NaN' is not a finite number"),
        ("id,wieght\na,1\n", "wieght: unknown field. Did you mean 'weight'?"),
        ("id,doc_ids\na,['x']\n", "doc_ids: \"['x']\" is not valid JSON"),
        ("id,engine\na,{}\n", "engine.version: a value is required."),
    ],
)
def test_an_invalid_row_names_its_field(save, content, message):
    assert refusal(read_models, save("a.csv", content), Item).startswith(f"a.csv, line 2: {message}")


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_a_document_knows_where_its_keys_are(save, name):
    document = read_document(save(name, '{"id": 1.10,\n"Doc IDs": [\n"a",\n"b"],\n"engine": {\n"version": 4.10}}'))
    assert document.data == {"id": 1.1, "Doc IDs": ["a", "b"], "engine": {"version": 4.1}}
    asked = [(), ("doc_ids", 1), ("engine", "version"), ("engine", "absent", 0)]
    assert [document.place(*keys) for keys in asked] == [f"{name}, line {line}" for line in (1, 4, 6, 5)]
    assert document.as_model(Item) == Item(id="1.10", doc_ids=["a", "b"], engine=Engine(version="4.10"))


def test_a_bad_document_is_refused_at_each_line(save):
    problems = refusal(read_document(save("a.yaml", "id: a\nlang: fr\nengine:\n  name: x\n")).as_model, Item)
    assert [line.split(": ")[:2] for line in problems.splitlines()] == [
        ["a.yaml, line 2", "lang"],
        ["a.yaml, line 3", "engine.version"],
    ]
    assert "the file is empty" in refusal(read_document, save("a.yaml", "# Nothing yet\n"))
    assert "expected named fields" in refusal(read_document, save("a.yaml", "- a\n"))
    assert "line 3: a second document" in refusal(read_document, save("a.yaml", "a: 1\n---\nb: 2\n"))


def test_reading_jsonl_imports_nothing_heavy(save):
    script = (
        "import sys, pathlib, harness.tables as t; list(t.read_rows(pathlib.Path(sys.argv[1])));"
        "print({'yaml', 'duckdb', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, save("a.jsonl", JSONL)], text=True) == "set()\n"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text(" ,;|\t\n\"'\\#:-{[소0a\u2028", max_size=8), min_size=1, max_size=4))
def test_any_text_survives_every_format(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("formats")
    expected = [{"id": str(index), "text": text} for index, text in enumerate(texts)]
    for name, separator in {"a.csv": ",", "b.csv": ";", "a.tsv": "\t"}.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([["id", "text"], *(row.values() for row in expected)])
    (folder / "a.jsonl").write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in expected), "utf-8")
    (folder / "a.json").write_text(json.dumps(expected, indent=1), "utf-8")
    (folder / "a.yaml").write_text(yaml.safe_dump(expected), "utf-8")
    for path in folder.iterdir():
        assert rows(path) == rows(path, key=None) == expected, path.name
