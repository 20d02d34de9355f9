"""The project and the commands with which the files in released/COMMIT were made."""

ORIGINAL_ROOTS = {"34c0173": "/tmp/shop", "a8531be": "/tmp/wait/shop"}

FILES = {
    "AGENTS.md": "Answer in English.\n",
    "prices.txt": "tea 3\ncake 4\n",
    "docs/AGENTS.md": "Keep the docs short.\n",
    "docs/hours.txt": "Open from nine.\n",
}
TRUSTED_FILES = {
    ".agent/config.toml": "temperature = 0.25\n",
    ".agent/tools/stock.py": (
        "from agent_cli import tool\n\n\n"
        '@tool\ndef stock() -> int:\n    """Count."""\n    return 7\n'
    ),
}
TRUSTED_GROUPS = {
    "agent": TRUSTED_FILES
    | {
        ".agent/agents/clerk.md": "---\ndescription: Sells.\ndeny: [echo]\n---\nYou sell tea.\n",
        ".agent/hooks.json": (
            '{"hooks": {"UserPromptSubmit": '
            '[{"hooks": [{"type": "command", "command": "echo We close at six."}]}]}}\n'
        ),
    },
    "claude": {
        ".claude/settings.json": '{"permissions": {"allow": ["Bash(echo *)"]}}\n',
        ".claude/commands/greet.md": "Greet the customer.\n",
    },
}
"""What a8531be trusted, by the name of its group."""
RECORDED_RUNS = {
    "work": [
        *("--toolbox", "work", "--append-system", "Be polite."),
        *("--allow", "run_shell", "--allow", "write_file", "--allow", "edit_file"),
        *("--deny", "run_shell(rm *)", "Raise the price of tea."),
    ],
    "schema": ["--no-project", "--schema", "price: integer", "What does tea cost?"],
    "own-system": ["--system", "Be brief.", "--subagents", "Double two."],
}
BATCH = ["--each", "--jobs", "1", "--input", "csv", "Label: {text}"]
BATCH_INPUT = b"id,text\n1,=a\n2,refused\n3,c\n4,cut\n5,unpaid\n6,f\n"


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
