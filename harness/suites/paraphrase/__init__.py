"""Measures a retriever across wordings of one question, diagnoses it, and tests a remedy. See docs/paraphrase.md."""
