"""Limits, each set well above real use. docs/commands.md lists them."""

MEGABYTE = 1 << 20

MAX_REQUEST_BYTES = 32 * MEGABYTE
MAX_REPLY_BYTES = 64 * MEGABYTE
MAX_TOOL_OUTPUT_BYTES = 16 * MEGABYTE
MAX_NESTING = 100
