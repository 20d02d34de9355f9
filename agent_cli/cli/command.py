"""What our commands add to Typer's: groups of flags, a short and a long help, and `-a *.txt`."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import Field, field, fields, is_dataclass
from functools import partial, wraps
from itertools import takewhile
from typing import Annotated, Any

from typer import Context, Exit, Option
from typer.core import TyperCommand

from agent_cli.errors import UsageError

_HEADINGS = ("Arguments", "Model", "Prompt", "Tools", "Permissions", "Limits", "Conversation")
_EVERYDAY_FLAGS = {
    *("--profile", "--model", "--attach", "--agent", "--toolbox", "--data", "--docs", "--yes"),
    *("--sandbox", "--continue", "--json", "--schema", "--each", "--case", "--repeat", "--judge"),
}
_MAX_FLAGS_IN_A_SHORT_HELP = 20
_HELP_ALL = "help_all"
_PATH_VALUES = ("FILE", "PATH", "DIR", "FILE|URL")


def flag(
    heading: str,
    names: str,
    help: str,
    values: Callable[..., list[str]] | None = None,
    default: object = None,
) -> Any:
    """A field of a group of flags. `names` is as --help shows it, such as `--model -m ID`."""
    words = names.split()
    option = partial(
        Option,
        *(word for word in words if word.startswith("-")),
        metavar=None if words[-1].startswith("-") else words[-1],
        help=help,
        autocompletion=values,
        rich_help_panel=heading,
        show_default=False,
    )
    return field(default=default, metadata={"option": option})


def flag_for_each(flags: dict[str, Field[Any]]) -> Any:
    """A field that holds the values of several repeatable flags, by their names."""
    return field(default_factory=dict, metadata={"flags": flags})


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each field of its dataclass parameters, which Typer cannot."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    spread: list[inspect.Parameter] = []
    for parameter in own:
        if parameter.name in groups:
            for member in fields(parameter.annotation):
                spread += _parameters(member)
        else:
            spread.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    if len(spread) > _MAX_FLAGS_IN_A_SHORT_HELP:
        spread.append(_help_all_parameter())

    @wraps(command)
    def with_groups_rebuilt(**values: Any) -> None:
        values.pop(_HELP_ALL, None)
        for name, group in groups.items():
            values[name] = group(**{each.name: _take(each, values) for each in fields(group)})
        command(**values)

    vars(with_groups_rebuilt)["__signature__"] = inspect.Signature(spread)
    with_groups_rebuilt.__annotations__ = {each.name: each.annotation for each in spread}
    return with_groups_rebuilt


def _parameters(member: Field[Any]) -> list[inspect.Parameter]:
    if flags := member.metadata.get("flags"):
        return [_parameter(name, list[str] | None, each) for name, each in flags.items()]
    return [_parameter(member.name, member.type, member)]


def _parameter(name: str, hint: Any, flag: Field[Any]) -> inspect.Parameter:
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if hint is bool else flag.default,
        annotation=Annotated[hint, flag.metadata["option"]()],
    )


def _help_all_parameter() -> inspect.Parameter:
    def show(context: Context, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            context.meta[_HELP_ALL] = True
            print(context.get_help())
            raise Exit

    option = Option("--help-all", help="Show every flag.", is_eager=True, callback=show)
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(_HELP_ALL, kind, default=False, annotation=Annotated[bool, option])


def _take(member: Field[Any], values: dict[str, Any]) -> object:
    if flags := member.metadata.get("flags"):
        return {name: values.pop(name) or [] for name in flags}
    return values.pop(member.name)


class Command(TyperCommand):
    """Groups the flags in --help. Typer does that only with Rich, which is slow to import."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(each.name == "prompt" for each in self.params) and not ctx.resilient_parsing:
            args = self._with_patterns_spread(args)
        for parameter in self.params:
            if not (parameter.required or parameter.callback):
                vars(parameter)["process_value"] = partial(_unless_absent, parameter.process_value)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and (heading := self._heading_of(parameter, ctx)):
                names = record[0].split(" <")[0]
                meaning = record[1].removesuffix("  [required]")
                sections.setdefault(heading, []).append((names, meaning))
        sections["Options"] = sections.pop("Options", [])
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)

    def _heading_of(self, parameter: Any, ctx: Any) -> str | None:
        """None for a flag that the short help leaves out."""
        if parameter.param_type_name == "argument":
            return "Arguments"
        if any(each.name == _HELP_ALL for each in self.params) and not ctx.meta.get(_HELP_ALL):
            is_own = not parameter.rich_help_panel  # Not one of a shared group.
            return "Options" if is_own or _EVERYDAY_FLAGS.intersection(parameter.opts) else None
        return parameter.rich_help_panel or "Options"

    def _with_patterns_spread(self, args: list[str]) -> list[str]:
        """The shell turns `-a *.txt` into several words, of which Typer would take only the first.

        The rest would join the prompt. So they are attached too, or for another flag refused.
        """
        takes_path = {o: p for p in self.params if p.metavar in _PATH_VALUES for o in p.opts}
        spread: list[str] = []
        rest = list(args)
        while rest and rest[0] != "--":
            spread.append(name := rest.pop(0))
            if name not in takes_path or not rest:
                continue
            spread.append(first := rest.pop(0))
            if takes_path[name].name == "attach":
                for path in list(takewhile(os.path.isfile, rest)):
                    spread += [name, path]
                    rest.pop(0)
            elif rest and _could_match_one_pattern(first, rest[0]):
                raise UsageError(
                    f"{name} takes one path, so {rest[0]} would join the prompt. "
                    f"Put {name} before each path, and the prompt in quotes."
                )
        return spread + rest


def _unless_absent(validate: Callable[[Context, Any], Any], context: Context, value: Any) -> Any:
    """Typer would build a validator even for each of the many flags that are not given."""
    return None if value is None else validate(context, value)


def _could_match_one_pattern(first: str, second: str) -> bool:
    if os.path.isdir(first):  # noqa: PTH112 - Path's raises for a name that is too long.
        return os.path.isdir(second)  # noqa: PTH112
    is_file = os.path.isfile(second)  # noqa: PTH113
    return is_file and first.rpartition(".")[2] == second.rpartition(".")[2]
