"""Describes a policy to the user: its rules, what each tool needs, and rules that cannot work."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from agent_cli.errors import UsageError, Warn
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.rules import ABILITIES, SHELL, Rule, narrowly_misses
from agent_cli.permissions.use import abilities_of, is_editing_tool, is_named_by, subject_of
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import toolbox_names
from agent_cli.util.text import suggest


def check_rules(
    policy: Policy,
    tools: Mapping[str, AnyTool],
    others: Collection[str] = (),
    *,
    all_are_loaded: bool = True,
    warn: Warn,
    inform: Warn,
) -> None:
    """Report each rule that cannot work. Raises UsageError if one that restricts is misspelt.

    `others` are further valid names. Unless `all_are_loaded`, a rule may be meant for the tools of
    a subagent, so only a narrow miss is reported.
    """
    # It is no mistake to have a rule for a bundled tool that is switched off.
    known = {*tools, *others, *ABILITIES, *toolbox_names()}
    for rule in dict.fromkeys(policy.rules):
        report = inform if rule.effect == "allow" else warn
        named = [tool for tool in tools.values() if is_named_by(rule, tool)]
        for problem in _problems(rule, named):
            report(problem)
        if named or rule.tool in known or "*" in rule.tool:
            continue
        meant = [name for name in sorted(known) if narrowly_misses(rule.tool, name)]
        if meant and rule.effect != "allow":
            raise UsageError(
                f"The {rule.effect} rule {_with_origin(rule)} names no tool, and so guards "
                f"nothing. Did you mean {' or '.join(meant)}?"
            )
        if all_are_loaded and tools and not rule.origin:
            report(f"The rule {rule} names no tool. {suggest(rule.tool, tools)}")


def describe_approval(policy: Policy, tool: AnyTool) -> str:
    """Say in one word whether the tool asks for approval."""

    def about_it(rules: Iterable[Rule], abilities: Collection[str]) -> list[Rule]:
        return [rule for rule in rules if is_named_by(rule, tool) or rule.tool in abilities]

    abilities = abilities_of(tool)
    deny, ask = about_it(policy.deny, abilities), about_it(policy.ask, abilities)
    allow = about_it(policy.allow, abilities if is_editing_tool(tool) else ())
    is_confined = policy.confines(tool)
    cannot_plan = policy.plan and tool.may_change and not is_confined
    evades_sandbox = policy.sandbox and tool.name == SHELL and not is_confined
    if cannot_plan or evades_sandbox or any(not rule.pattern for rule in deny):
        return "denied"
    if any(not rule.pattern for rule in ask):
        return "asks"
    if is_confined:
        return "sandboxed"
    if not tool.confirm:
        return "sometimes" if ask else "no"
    if any(not rule.pattern for rule in allow):
        return "sometimes" if ask else "allowed"
    return "sometimes" if callable(tool.confirm) or allow else "asks"


def list_rules(policy: Policy, granted: Sequence[str]) -> str:
    """The rules, the mode and the sandbox, as plain lines."""
    saved = [str(rule) for rule in policy.saved]
    allowed = list(map(_with_origin, policy.allow))
    groups = {
        "Denied": list(map(_with_origin, policy.deny)),
        "Always asked": list(map(_with_origin, policy.ask)),
        "Allowed": [*allowed, "everything else (--yes)"] if policy.approve_all else allowed,
        "Allowed in this project": saved,
        "Allowed in this conversation": [rule for rule in granted if rule not in saved],
    }
    lines = []
    for title, rules in groups.items():
        if rules:
            lines.append(f"{title}:")
            lines += dict.fromkeys(f"  {rule}" for rule in rules)
    lines = lines or ["There are no rules."]
    if policy.deny_others:
        lines.append("Whatever would need a question is denied.")
    if policy.plan:
        lines.append("Plan mode is on, so nothing can be changed.")
    elif policy.mode == "edits":
        lines.append("Edits in the project need no approval.")
    return "\n".join([*lines, f"Sandbox: {policy.sandbox or 'off'}"])


def _with_origin(rule: Rule) -> str:
    exceptions = f" but for {', '.join(rule.exceptions)}" if rule.exceptions else ""
    return f"{rule}{exceptions} in {rule.origin}" if rule.origin else f"{rule}{exceptions}"


def _problems(rule: Rule, tools: Iterable[AnyTool]) -> Iterator[str]:
    effects = {"allow": "allows nothing", "ask": "asks about every call"}
    opening = f"The rule {_with_origin(rule)} {effects.get(rule.effect, 'denies every call')}"
    for tool in tools if rule.pattern and not rule.only_if_given else ():
        names = list(tool.parameters.get("properties", {}))
        if not rule.conditions and not subject_of(tool):
            yield (
                f"{opening}, since {tool.name} has no path, command or host for a pattern to "
                f"match. Write just {tool.name}, or test an argument with NAME=VALUE."
            )
        for condition in rule.conditions if names else ():
            if {condition.name, condition.name.partition(".")[0]}.isdisjoint(names):
                hint = suggest(condition.name, names)
                yield f"{opening}, since {tool.name} has no argument {condition.name}. {hint}"
