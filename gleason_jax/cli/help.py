"""The commands' help. Typer's own shows Python's types, and wraps an example so that it cannot be copied."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from typer.core import TyperCommand, TyperGroup

from gleason_jax.api.arguments import as_list
from gleason_jax.cli import console
from gleason_jax.common.locations import local_path, without_secrets

# It starts each of a docstring's paragraphs that is a command line.
EXAMPLE = "Example: "

_PLACEHOLDERS = {Path: "PATH", int: "N", float: "X"}
_WIDEST_NAME = 34


class _PlainHelp:
    def collect_usage_pieces(self: Any, ctx: Any) -> list[str]:
        if isinstance(self, TyperGroup):
            return ["COMMAND", "..."]
        hints = _hints(self)
        needed = [one for one in self.params if _is_argument(one) or one.required]
        return [*(_usage(one, hints[one.name]) for one in sorted(needed, key=_is_argument, reverse=True)), "[OPTIONS]"]

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        text = [one for one in _paragraphs(self) if not one.startswith(EXAMPLE)]
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text("\n\n".join(text))
        if lines := examples(self):
            with formatter.section("Examples" if lines[1:] else "Example"):
                formatter.write("".join(f"  {line}\n" for line in lines))
        sections = defaultdict(list)
        for title, name, meaning in _entries(self, ctx):
            sections[title].append((name, meaning))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows, _WIDEST_NAME)


class Command(_PlainHelp, TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """What may be a URL is taken as text, so a `Path` must be none."""
        with console.reporting_errors():
            for name, hint in _hints(self).items():
                for value in as_list(ctx.params.get(name) or ()) if Path in _parts(hint) else ():
                    local_path(value)
        return super().invoke(ctx)


class Group(_PlainHelp, TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # The parser's errors quote arguments. Their class is not public in every release of Typer.
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = without_secrets(message)
            raise


def examples(command: Any) -> list[str]:
    return [one.removeprefix(EXAMPLE) for one in _paragraphs(command) if one.startswith(EXAMPLE)]


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(one.split()) for one in inspect.cleandoc(command.help).split("\n\n")]


def _entries(command: Any, ctx: Any) -> Iterator[tuple[str, str, str]]:
    """The section, name and meaning of each subcommand, argument and option."""
    for name, one in getattr(command, "commands", {}).items():
        yield one.rich_help_panel, name, _paragraphs(one)[0].partition(". ")[0].removesuffix(".") + "."
    hints = _hints(command)
    for one in sorted(command.get_params(ctx), key=lambda one: (not _is_argument(one), bool(one.rich_help_panel))):
        hint, meaning = hints.get(one.name), [one.help or ""]
        if not _is_argument(one) and list in _parts(hint):
            meaning.append("May be repeated.")
        if one.secondary_opts:
            meaning.append(f"Default: {(one.opts if one.default else one.secondary_opts)[0]}.")
        elif not (one.required or one.default in (None, False, (), []) or "Default:" in meaning[0]):
            meaning.append(f"Default: {one.default}.")
        title = "Arguments" if _is_argument(one) else one.rich_help_panel or "Options"
        yield title, _name(one, hint), " ".join(meaning)


def _usage(parameter: Any, hint: Any) -> str:
    return _name(parameter, hint) if parameter.required else f"[{_name(parameter, hint)}]"


def _name(parameter: Any, hint: Any) -> str:
    """Such as `INPUTS...`, `--mpp X`, `--context tissue|window` or `--resume, --no-resume`."""
    if _is_argument(parameter):
        return (parameter.metavar or parameter.name.upper()) + "..." * (parameter.nargs < 0)
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return names
    parts = list(_parts(hint))
    choices = "|".join(part for part in parts if isinstance(part, str))
    by_type = next((text for kind, text in _PLACEHOLDERS.items() if kind in parts), "NAME")
    return " ".join([names, *[parameter.metavar or choices or by_type] * parameter.nargs])


def _parts(hint: Any) -> Iterator[Any]:
    """The types and choices in a hint: `list`, `Path` and others for `list[Path] | None`."""
    yield get_origin(hint) or hint
    for inner in get_args(hint):
        yield from _parts(inner)


def _hints(command: Any) -> dict[str, Any]:
    return get_type_hints(command.callback)


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"
