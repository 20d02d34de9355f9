"""`[data.NAME]`: a file of tables, or a directory of them, as a database.

`source` opens it. This module stays empty because the worker processes import it, and they alone
import DuckDB.
"""
