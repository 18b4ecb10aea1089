"""A run as JUnit XML: a failed verdict is a failure, and a case that was blocked, diverged or crashed is an error."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.encoding import counted, for_terminal
from harness.errors import HarnessError
from harness.events import RunStatus, worst
from harness.results.gates import Check
from harness.run.result import CaseResult, RunResult
from harness.services.secrets import Secrets
from harness.storage.exporting import write_output
from harness.storage.journal import now

_ENDS_THE_RUN = "The run ended before it had a result."


class _Test(NamedTuple):
    name: str
    repeat: int
    status: RunStatus
    details: str
    seconds: float = 0


class JUnit:
    """Watches a run, or each of a group in turn. From its creation on, the file never holds an earlier run's result."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._suites: list[Element] = []
        self._tests: list[_Test] = []
        self._began = now()
        if path.is_file() and not _is_xml_or_empty(path):
            raise HarnessError(f"--junit would overwrite {path}, which is not an XML file. Name another.")
        self.write_error(_ENDS_THE_RUN)

    def started(self, total: int) -> None:
        pass

    def case_finished(self, case: CaseResult) -> None:
        ended = case.finished
        seconds = (ended.duration_ms or 0) / 1000
        self._tests.append(_Test(ended.case_id, ended.repeat, ended.status, case.details(), seconds))

    def add(self, result: RunResult, checks: Sequence[Check], member: str | None = None) -> None:
        """member: the run's name in its group."""
        extra = [_Test(f"({check.option})", 0, check.status, check.finding) for check in checks]
        if result.status != worst(status for status, count in result.counts.items() if count):
            unrun = f"{result.total - len(self._tests):,} of {counted(result.total, 'case')} did not run."
            extra.append(_Test("(run)", 0, result.status, "\n".join(result.notes) or unrun))
        properties = {
            "run_id": result.run_id,
            "mode": result.mode,
            "digest": result.digest,
            "answered_by": "; ".join(result.answered_by),
        }
        name = f"{result.recipe.suite}[{member}]" if member else result.recipe.suite
        self._suites.append(self._suite(name, extra, properties))
        self._tests, self._began = [], now()

    def finish(self) -> None:
        self._save(self._suites)

    def write_error(self, message: str) -> None:
        error = _Test("(run)", 0, "error", Secrets().remove_from_message(message))
        self._save([*self._suites, self._suite("harness", [error], {})])

    def _suite(self, name: str, extra: list[_Test], properties: dict[str, str | None]) -> Element:
        tests = [*sorted(self._tests), *extra]
        failures = sum(test.status == "failed" for test in tests)
        totals = {
            "tests": str(len(tests)),
            "failures": str(failures),
            "errors": str(sum(test.status != "passed" for test in tests) - failures),
            "time": f"{(now() - self._began).total_seconds():.3f}",
        }
        began = self._began.strftime("%Y-%m-%dT%H:%M:%S")
        suite = Element("testsuite", totals, name=_text(name), skipped="0", timestamp=began)
        if stated := {key: value for key, value in properties.items() if value}:
            listed = SubElement(suite, "properties")
            listed.extend(Element("property", name=key, value=_text(value)) for key, value in stated.items())
        suite.extend(_test_case(_text(name), test) for test in tests)
        return suite

    def _save(self, suites: list[Element]) -> None:
        counts = {key: str(sum(int(suite.attrib[key]) for suite in suites)) for key in ("tests", "failures", "errors")}
        root = Element("testsuites", counts, time=f"{sum(float(suite.attrib['time']) for suite in suites):.3f}")
        root.extend(suites)
        indent(root)
        xml = tostring(root, encoding="utf-8", xml_declaration=True)
        write_output(self._path, [xml, b"\n"], called=f"the JUnit file {self._path}")


def _test_case(suite: str, test: _Test) -> Element:
    name = _text(f"{test.name} [repeat {test.repeat}]" if test.repeat else test.name)
    element = Element("testcase", classname=suite, name=name, time=f"{test.seconds:.3f}")
    if test.status != "passed":
        details = _text(test.details)
        headline = f"{test.status}: " + details.partition("\n")[0]
        kind = "failure" if test.status == "failed" else "error"
        SubElement(element, kind, type=test.status, message=headline).text = details
    return element


def _text(text: str) -> str:
    """XML has no way to hold control characters, U+FFFE or U+FFFF, even escaped."""
    return re.sub("[\ufffe\uffff]", "\ufffd", for_terminal(text))


def _is_xml_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(256).lstrip(b"\xef\xbb\xbf \r\n")[:1] in (b"", b"<")
