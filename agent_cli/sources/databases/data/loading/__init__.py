"""Loads one file into a database file of its own. It runs in a worker process.

A reader gives a `Grid` of text. `staging` keeps its rows of data, `columns` chooses how to read
each column from a sample, and `storing` has DuckDB check every cell against that choice. DuckDB's
own detection is never used, because it is often wrong without a word.
"""
