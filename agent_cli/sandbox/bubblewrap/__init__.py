"""Applies a sandbox's view on Linux, with bubblewrap and mount namespaces."""
