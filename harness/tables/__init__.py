"""The one reader of users' files: JSONL, JSON, YAML, CSV, TSV and Parquet. See docs/files.md."""

from harness.tables.readers import Document, Row, read_document, read_models, read_rows
from harness.tables.source import read_text

__all__ = ["Document", "Row", "read_document", "read_models", "read_rows", "read_text"]
