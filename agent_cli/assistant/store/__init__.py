"""Saved conversations. docs/stored-format.md describes the files."""
