"""Defining, finding and running tools."""
