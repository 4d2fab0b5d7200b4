"""The parser's short cut for plain values, against Typer's own reading of the same words."""

import subprocess
import sys

import pytest
import typer

from skyiac.cli.commands import COMMANDS
from skyiac.cli.parser import Parser
from skyiac.core.errors import InputError

VALUES = ("", "7", "-1", "1.5", "no", " é\udcff ")


def typers_own(command):
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(command.function)
    return typer.main.get_command(app)


def lines_for(parser):
    needed = ["1" for one in parser.arguments if one.required]
    yield from (["--", *[value] * count] for value in VALUES for count in range(4))
    for option in parser.options:
        if option.is_flag:
            yield from ([*needed, flag] for flag in (*option.opts, *option.secondary_opts))
        else:
            yield from ([*needed, option.opts[0], value] for value in VALUES)
            yield [*needed, option.opts[0], "1", option.opts[0], "2"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_parameter_is_read_as_typer_reads_it(name):
    ours, theirs = Parser.of(COMMANDS[name]), typers_own(COMMANDS[name])
    for words in lines_for(ours):
        try:
            found = ours.parse(list(words)).params
        except InputError as refusal:
            with pytest.raises(type(refusal.__cause__)) as expected:
                theirs.make_context(name, list(words))
            assert expected.value.format_message() == refusal.__cause__.format_message()
        else:
            assert repr(found) == repr(theirs.make_context(name, list(words)).params), words


def test_plain_words_load_no_pydantic():
    script = """
import sys
from skyiac.cli.commands import COMMANDS
from skyiac.cli.parser import Parser
print(*Parser.of(COMMANDS["exec"]).parse(["dev", "task.yaml", "--env", "A=1", "-d"]).params["env"])
assert "pydantic" not in sys.modules
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "A=1\n"
