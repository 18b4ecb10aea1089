"""Golden records, written and read with every digit of their money. schemas/golden-record.json is their shape."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from harness import Context, InputError, read_document, read_models
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.drawing import drawn
from harness.suites.oracle.values import shown, to_json


class _Truth(BaseModel):
    model_config = ConfigDict(extra="forbid")

    expected_parsed_arguments: dict[str, Any]
    # With no float here, the reader hands over a fraction as its own digits.
    expected_deterministic_final_value: bool | int | str | dict[str, bool | int | str]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")

    test_trace_id: str
    input_chaos_utterance: str = Field(pattern=r"\S")
    oracle_injected_truth: _Truth


class _Checks(BaseModel):
    extractor_models: list[str]


def trace_id(ctx: Context) -> str:
    """The case's id. Each repeat has an utterance of its own, and so an id of its own."""
    return re.sub(r"^TC-SYN-[^-]+", rf"\g<0>.{ctx.repeat}", ctx.case_id) if ctx.repeat else ctx.case_id


def record_line(ctx: Context, utterance: str, arguments: Values, final_value: object) -> str:
    truth = {"expected_parsed_arguments": arguments, "expected_deterministic_final_value": final_value}
    record = {"test_trace_id": trace_id(ctx), "input_chaos_utterance": utterance, "oracle_injected_truth": truth}
    return to_json(record)


def duplicate_keys(utterance: str, arguments: Values) -> dict[str, str]:
    """By these SQL finds utterances that differ only in letter case, spacing or Unicode form, and what they mean."""
    wording = " ".join(unicodedata.normalize("NFKC", utterance).casefold().split())
    return {"wording": f"{drawn(wording) >> 64:016x}", "meaning": f"{drawn(to_json(arguments)) >> 96:08x}"}


def read_golden(path: Path, domain: Domain) -> Iterator[dict[str, Any]]:
    """Cases, checked against the domain."""
    known = {one.argument for one in domain.parameters}
    for record, place in read_models(path, _Record, key="test_trace_id"):
        arguments = record.oracle_injected_truth.expected_parsed_arguments
        final_value = domain.read_final(record.oracle_injected_truth.expected_deterministic_final_value)
        try:
            if unknown := arguments.keys() - known:
                raise ValueError(f"it has no argument {min(unknown)!r}. Name the right one with --set domain=FILE")
            if not domain.is_final(final_value):
                raise ValueError(f"the final value {shown(final_value)[:80]} is not a {domain.final_kind}")
            parameters = domain.to_parameters(arguments)
            for part, value in domain.scalars_in(parameters):
                if part.is_bad_date(value):
                    raise ValueError(f"{part.argument}: {value} is not a date written as YYYY-MM-DD")
        except ValueError as error:
            raise InputError(f"{place}: the record does not fit the domain {domain.file.name}: {error}.") from None
        yield {
            "id": record.test_trace_id,
            "utterance": record.input_chaos_utterance,
            "parameters": parameters,
            "final_value": final_value,
        }


def extractor_models(golden: Path) -> list[str]:
    """Those that chose which records to keep, if the file that was exported beside the records is still there."""
    path = golden.with_suffix(".checks.json")
    return read_document(path).as_model(_Checks).extractor_models if path.is_file() else []
