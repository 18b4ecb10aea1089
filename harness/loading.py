"""Finds the suite that a user names."""

from pathlib import Path

from harness.errors import InputError
from harness.paths import relative
from harness.suite import Suite
from harness.user_code import load_file, load_object

BUNDLED_SUITES = {
    "godot": "harness.suites.godot.suite:suite",
    "oracle-inject": "harness.suites.oracle.inject:suite",
    "oracle-eval": "harness.suites.oracle.evaluate:suite",
    "paraphrase": "harness.suites.paraphrase.suite:suite",
}


def load_suite(reference: str | Path | Suite) -> Suite:
    """`reference` is a bundled name, FILE.py, or FILE.py:VARIABLE where a file has several suites."""
    if isinstance(reference, Suite):
        return reference
    text = str(reference)
    if text in BUNDLED_SUITES:
        suite: Suite = load_object(BUNDLED_SUITES[text])
        suite.reference = text
        return suite
    file, _, variable = text.rpartition(":") if ".py:" in text else (text, "", "")
    if not file.endswith(".py"):
        raise InputError(f"{text!r} is neither a .py file nor a bundled suite ({', '.join(BUNDLED_SUITES)}).")
    found = {name: value for name, value in vars(load_file(Path(file))).items() if isinstance(value, Suite)}
    chosen = {id(suite): suite for name, suite in found.items() if variable in ("", name)}
    if len(chosen) != 1:
        advice = f"Name one of {', '.join(found)} as {file}:NAME." if found else "Define `suite = Suite(...)` in it."
        raise InputError(f"{text} has {len(chosen) or 'no'} suites. {advice}")
    [suite] = chosen.values()
    suite.reference = relative(file) + (f":{variable}" if variable else "")
    return suite
