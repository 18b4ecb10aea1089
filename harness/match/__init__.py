"""Values for `expected=`, which also work in a plain `assert`. See docs/scoring.md."""

from harness.match.choices import Choice
from harness.match.data import Schema, Subset, ToolCalls
from harness.match.numbers import Near
from harness.match.text import Contains, Regex, Similar
from harness.matcher import Matcher, Unreadable

__all__ = ["Choice", "Contains", "Matcher", "Near", "Regex", "Schema", "Similar", "Subset", "ToolCalls", "Unreadable"]
