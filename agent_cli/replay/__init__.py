"""Recordings of a model's replies, which later stand in for it."""
