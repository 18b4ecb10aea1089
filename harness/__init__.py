"""Record LLM pipeline tests once, replay them exactly, and query every run in SQL.

PYTEST_DONT_REWRITE: the package has no assertions for pytest to explain.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.context import Context
    from harness.errors import (
        Blocked,
        Diverged,
        Exhausted,
        FunctionFailed,
        HarnessError,
        InputError,
        InvalidReply,
        Refused,
        Rejected,
    )
    from harness.integrations.recorded import recorded
    from harness.project import load_object
    from harness.results.api import Diff, compare, diff, query
    from harness.run.execute import record, replay, resume
    from harness.run.forecast import plan
    from harness.run.result import RunResult
    from harness.services.backend import Backend, BackendError, BackendFailed, BackendRefused
    from harness.services.function import Function
    from harness.services.model import Reply, schema_problems
    from harness.services.service import Endpoint
    from harness.services.tool import ExecResult, Tool
    from harness.suite import Suite
    from harness.tables import read_document, read_models, read_rows, read_text

__all__ = [
    "Backend",
    "BackendError",
    "BackendFailed",
    "BackendRefused",
    "Blocked",
    "Context",
    "Diff",
    "Diverged",
    "Endpoint",
    "ExecResult",
    "Exhausted",
    "Function",
    "FunctionFailed",
    "HarnessError",
    "InputError",
    "InvalidReply",
    "Refused",
    "Rejected",
    "Reply",
    "RunResult",
    "Suite",
    "Tool",
    "compare",
    "diff",
    "load_object",
    "plan",
    "query",
    "read_document",
    "read_models",
    "read_rows",
    "read_text",
    "record",
    "recorded",
    "replay",
    "resume",
    "schema_problems",
]

# Names load on first use, so that `harness --help` and unrelated pytest runs import nothing heavy.
# Not by `lazy import`: freezegun reads every module's names, and would import them all under its frozen clock.
_HOMES = {
    "errors": "Blocked Diverged Exhausted FunctionFailed HarnessError InputError InvalidReply Refused Rejected",
    "run.execute": "record replay resume",
    "run.forecast": "plan",
    "results.api": "Diff compare diff query",
    "services.backend": "Backend BackendError BackendFailed BackendRefused",
    "context": "Context",
    "services.service": "Endpoint",
    "services.function": "Function",
    "services.model": "Reply schema_problems",
    "services.tool": "ExecResult Tool",
    "integrations.recorded": "recorded",
    "project": "load_object",
    "run.result": "RunResult",
    "suite": "Suite",
    "tables": "read_document read_models read_rows read_text",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "match":
            return importlib.import_module("harness.match")
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"harness.{module}"), name)
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
