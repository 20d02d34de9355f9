"""Confines the model's commands.

The policy says what a command finds: `visibility` and `scan` what is hidden, `protection` what is
read-only, and `variables` its environment. Together they give a `View`, which names no mechanism.
The package `bubblewrap` applies a view on Linux. `Sandbox` joins the two.
"""
