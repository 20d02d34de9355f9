"""The sandbox: what is hidden and read-only, and then how bubblewrap applies that."""
