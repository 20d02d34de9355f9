"""Other programs: starting and supervising them, jobs, git, and what a command runs."""
