"""Validates model-written Godot 3 and Godot 4 code, and JSONL records about it. See docs/godot.md."""
