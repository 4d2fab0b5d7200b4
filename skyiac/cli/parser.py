"""One command's parser, which Typer makes from its function."""

from typing import Any, cast, get_type_hints

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from skyiac.cli.commands import Command
from skyiac.core.errors import InputError


class Parser(TyperCommand):
    command: Command

    @staticmethod
    def of(command: Command) -> "Parser":
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(cls=Parser, context_settings={"help_option_names": ["-h", "--help"]})(command.function)
        parser = cast(Parser, typer.main.get_command(app))
        parser.command = command
        types = get_type_hints(command.function)
        for parameter in parser.params:
            _skip_idle_conversion(parameter, types.get(parameter.name or ""))
        return parser

    @property
    def arguments(self) -> list[TyperArgument]:
        return [one for one in self.params if isinstance(one, TyperArgument)]

    @property
    def options(self) -> list[TyperOption]:
        return [one for one in self.params if isinstance(one, TyperOption)]

    @staticmethod
    def long_name(option: TyperOption) -> str:
        """Any later one is only kept working."""
        return next(name for name in option.opts if name.startswith("--"))

    def parse(self, words: list[str], run: object = None) -> Any:
        """Returns the context to invoke."""
        try:
            return self.make_context(self.command.name, words, obj=run)
        except Exception as error:
            # Typer exports no base of its usage errors, and has two, by its version.
            if not hasattr(error, "format_message"):
                raise
            hint = f"`skyiac {self.command.name} --help` has more. For example: {self.command.example}"
            raise InputError(error.format_message(), hint) from error

    def get_help_option(self, ctx: Any) -> Any:
        option: Any = super().get_help_option(ctx)
        option.default = False  # None would be converted; see `_skip_idle_conversion`
        return option

    def get_help(self, ctx: Any) -> str:
        from skyiac.cli import help_pages

        return help_pages.of_command(self)


def _skip_idle_conversion(parameter: Any, declared: object) -> None:
    """Typer loads pydantic to convert even text to text, which is a quarter of most commands' start."""
    if not hasattr(parameter, "get_runtime_param"):  # an older Typer, which has no pydantic and other rules
        return
    convert = parameter.process_value

    def process_value(ctx: Any, value: Any) -> Any:
        if parameter.callback or (parameter.required and not value):
            return convert(ctx, value)
        if value is None or (isinstance(value, str | bool) and declared in (type(value), type(value) | None)):
            return value
        return list(value) if declared in (list[str], list[str] | None) else convert(ctx, value)

    parameter.process_value = process_value
