"""Wiring: from settings to a ready assistant."""
