"""The flags. A command imports its work only when it runs."""
