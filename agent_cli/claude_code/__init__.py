"""What Claude Code calls our tools, and its rules translated into ours."""
