"""Values that differ where no one can see it are explained wherever their verdict shows."""

import unicodedata

import pytest

from harness.run.mismatch import invisible_difference


def test_every_view_of_a_failed_verdict_explains_it(quiz, project):
    quiz.edit('expected="yes"', 'expected="Bogot\\u00e1", message="the capital"')
    quiz.record("a", **{f"c{n}": "Bogot\u00e1" for n in range(8)})
    quiz.record("b", **{f"c{n}": "Bogot\u00e1" for n in range(7)}, c7=unicodedata.normalize("NFD", "Bogot\u00e1"))
    said = "expected is in Unicode form NFC and actual in NFD"
    for command in ("replay quiz.py --cassette b.json --junit junit.xml", "show b c7", "matrix b", "diff a b"):
        assert said in project.harness(*command.split(), expect=None).stdout, command
    assert said in project.read("junit.xml")


def test_long_values_are_shown_where_they_differ(quiz, project):
    quiz.edit('expected="yes"', 'expected="word " * 100 + "left"')
    quiz.record("a", c0="word " * 100 + "right")
    said = project.harness("replay", "quiz.py", "--cassette", "a.json", "--only", "c0", expect=1).stdout
    assert "word left', got" in said and "word right'" in said


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        ("서울", unicodedata.normalize("NFD", "서울"), "NFC and actual in NFD"),
        ("10 km", "10\u00a0km", "character 3, expected has U+0020 SPACE and actual has U+00A0 NO-BREAK SPACE"),
        ("yes", "\ufeffyes", "actual has U+FEFF"),
        ("yes", "y\u200bes", "ZERO WIDTH SPACE"),
        ("yes", "yes\n", "expected ends and actual has '\\n'"),
        ("a\nb", "a\r\nb", "actual has '\\r'"),
        ("Paris", "P\u0430ris", "CYRILLIC SMALL LETTER A"),
        ("it's", "it\u2019s", "RIGHT SINGLE QUOTATION MARK"),
        ("\u2764", "\u2764\ufe0f", "VARIATION SELECTOR"),
    ],
)
def test_each_kind_is_put_in_words(expected, actual, words):
    assert words in invisible_difference(expected, actual)


@pytest.mark.parametrize("actual", ["Bogota", "Bogotá", "Lima", "", None])
def test_what_can_be_seen_needs_no_words(actual):
    assert invisible_difference("Bogotá", actual) == ""
