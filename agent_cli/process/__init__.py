"""Starts and supervises programs, runs git, and reads shell commands."""
