"""The commands of `agent tools`, which need no model."""
