"""A task's `envs` and `secrets`. No message here quotes a value."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from skyiac.agent.wire import to_bytes
from skyiac.core.document import Value
from skyiac.core.textfile import read_text
from skyiac.core.workspace import Workspace

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_NAME_RULE = "A name holds letters, digits and `_`, and does not start with a digit."
_MAX_BYTES = 128 * 1024 - 2  # Linux starts no program that has a longer `NAME=VALUE`
_SET_BY_BASH = ("UID", "EUID", "PPID", "BASHOPTS", "SHELLOPTS", "BASH_VERSINFO")


def read_variables(
    declared: Value, files: Sequence[str], assignments: Sequence[str], flag: str, workspace: Workspace
) -> dict[str, str]:
    """The task's own values, overridden by those in files and then by those in flags."""
    values = _declared(declared, flag)
    for file in files:
        values.update(_read_env_file(workspace.path(file), workspace.environ))
    for assignment in assignments:
        name, has_value, text = assignment.partition("=")
        if not re.fullmatch(_NAME, name):
            raise Value(None, flag).error("expected NAME or NAME=VALUE.", _NAME_RULE)
        if not has_value and name not in workspace.environ:
            problem = (
                f"{name} is not set in this shell." if flag == "--env" else "a name is not set in this shell."
            )
            raise Value(None, flag).error(problem, f"Export it, or pass {flag} NAME=VALUE.")
        values[name] = Value(text if has_value else workspace.environ[name], flag, name)
    return {name: _checked(name, value, flag) for name, value in values.items()}


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace `$NAME` and `${NAME}`. As in SkyPilot, a name that the task does not set is left as it is."""
    pattern = rf"\$(?:\{{({_NAME})\}}|({_NAME}))"
    return re.sub(pattern, lambda match: variables.get(match[1] or match[2], match[0]), text)


def _declared(declared: Value, flag: str) -> dict[str, Value]:
    if flag == "--secret" and isinstance(declared.content, list):
        names = ((item.text().removeprefix("secrets:"), item.origin) for item in declared.items())
        return {name: Value(None, origin, declared.key) for name, origin in names}
    return declared.entries()


def _checked(name: str, value: Value, flag: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise value.error("not a valid name for a variable.", _NAME_RULE)
    if name in _SET_BY_BASH:
        raise value.error("bash does not let this variable be set.", "Use another name.")
    if value.content is None:
        raise value.error("a value must be given at launch.", f"Pass {flag} {name}=VALUE, or {flag} {name}.")
    if len(name) + len(to_bytes(value.text())) > _MAX_BYTES:
        raise value.error("Linux limits a variable to 128 KB.", "Send it as a file, with `file_mounts`.")
    return value.text()


def _read_env_file(path: Path, environ: Mapping[str, str]) -> dict[str, Value]:
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(read_text(path, any_bytes=True))):
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        place = Value(None, f"{path}:{line}")
        if binding.error or (binding.key is not None and not re.fullmatch(_NAME, binding.key)):
            raise place.error("expected NAME=VALUE.", f"{_NAME_RULE} Check the line's quotes too.")
        if binding.key is not None:
            text = environ.get(binding.key) if binding.value is None else binding.value
            if text is None:
                raise place.error("the line has no `=`, and names nothing that is set in this shell.")
            values[binding.key] = Value(text, place.origin, binding.key)
    return values
