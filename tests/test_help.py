"""What holds for every command: its help, its examples and its completion."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from gleason_jax.cli.help import examples
from gleason_jax.cli.main import app
from tests.command import run, with_commands

PROGRAM = typer.main.get_command(app)
CHECKOUT = Path(__file__).parents[1]


def parse(line):
    """Raises if the command would refuse the words before it starts."""
    program, name, *words = shlex.split(line, comments=True)
    assert Path(program).name == "gleason-jax"
    PROGRAM.commands[name].make_context(name, words)
    return name


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_help_explains_everything_without_types_and_gives_an_example_that_parses(name):
    command, shown = PROGRAM.commands[name], run(name, "--help")
    assert shown.exit_code == 0 and not re.search(r"<\w|\[x[<>]|\bNone\b|\b(bool|str|int|float|TEXT)\b", shown.output)
    assert not [one.name for one in command.params if not one.help]
    assert all(flag in shown.output for one in command.params for flag in one.opts if flag.startswith("-"))
    assert {parse(line) for line in examples(command)} == {name}
    assert all(f"\n  {line}\n" in shown.output for line in examples(command))


def test_the_first_help_lists_every_command_and_values_are_shown_by_kind():
    listing = run("--help").output
    assert all(f"\n  {name} " in listing for name in PROGRAM.commands) and "<" not in listing
    assert listing.strip() == run().output.strip()
    shown = " ".join(run("grade", "-h").output.split())
    assert "grade INPUTS... --out PATH [OPTIONS]" in shown and "--context tissue|window" in shown
    assert "--mpp X" in shown and "Default: 120." in shown and "Default: --resume." in shown


def test_the_readmes_commands_parse():
    lines = re.findall(r"[\w./]*gleason-jax \w[^&\n`]*", (CHECKOUT / "README.md").read_text().partition("\n")[2])
    assert {"demo", "grade", "review", "train"} <= set(map(parse, lines))


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
def test_bash_completes_commands_files_options_and_choices(tmp_path):
    (tmp_path / "my slide.svs").touch()
    # After the tabs, Ctrl-A goes back to the line's start, to print the line and not run it.
    keys = "gleason-jax --install-completion\n. ~/.bashrc\ngleason-jax regr\tmy\t\x01echo \n"
    keys += "gleason-jax grade --cont\tw\t\x01echo \n"
    bash = subprocess.run(
        ["bash", "--norc", "-i"],
        input=keys,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=with_commands(HOME=str(tmp_path), TERM="dumb"),
        start_new_session=True,
    )
    assert bash.stdout.splitlines()[-2:] == ["gleason-jax regrade my slide.svs", "gleason-jax grade --context window"]
