"""Checkpoints of what a turn did to files, their diffs, and restoring them."""
