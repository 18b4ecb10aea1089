"""What a suite's own command needs to read runs and print as the others do. See docs/extending.md."""

from harness.cli.options import output_format as format_option
from harness.cli.options import store as store_option
from harness.cli.printing import FOR_PEOPLE, print_json, print_rows, run_heading, say
from harness.events import EXIT_CODES
from harness.storage.log import Log, Rows
from harness.storage.sources import open_runs

__all__ = [
    "EXIT_CODES",
    "FOR_PEOPLE",
    "Log",
    "Rows",
    "format_option",
    "open_runs",
    "print_json",
    "print_rows",
    "run_heading",
    "say",
    "store_option",
]
