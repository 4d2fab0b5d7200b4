"""Making a Task from a file or a command."""

from dataclasses import replace

from skyiac.core.document import Value, read_documents
from skyiac.core.errors import InputError
from skyiac.core.model import MAX_NODES
from skyiac.core.text import shorten
from skyiac.core.workspace import Workspace
from skyiac.task.model import Overrides, Task
from skyiac.task.mounts import read_mounts, read_workdir
from skyiac.task.resources import read_resources
from skyiac.task.unsupported import TASK_KEYS, check_support
from skyiac.task.variables import read_variables

_KEYS = ("name", "resources", "num_nodes", "workdir", "file_mounts", "envs", "secrets", "setup", "run")
_ABSENT = Value(None, "")


def from_file(file: str, overrides: Overrides, workspace: Workspace, *, with_mounts: bool = True) -> Task:
    path = workspace.path(file)
    documents = read_documents(path)
    if not documents:
        raise InputError(f"{path} is empty.", "A task needs at least one key, such as `run: echo hello`.")
    if len(documents) > 1:
        raise documents[1].error(
            "a second task starts here, and pipelines are not supported.", "Split the file."
        )
    return _build(documents[0], overrides, workspace, with_mounts)


def from_command(command: str, overrides: Overrides, workspace: Workspace) -> Task:
    task = _build(Value({"run": Value(command, "the command")}, ""), overrides, workspace, with_mounts=False)
    return task if task.name else replace(task, name=_name_after(command))


def _build(document: Value, overrides: Overrides, workspace: Workspace, with_mounts: bool) -> Task:
    fields = document.fields((*_KEYS, *TASK_KEYS))
    for key, text in (
        ("name", overrides.name),
        ("num_nodes", overrides.num_nodes),
        ("workdir", overrides.workdir),
    ):
        if text is not None:
            fields[key] = Value(text, f"--{key.replace('_', '-')}")
    warnings: list[str] = []
    check_support(fields, TASK_KEYS, warnings)
    envs = read_variables(
        fields.get("envs", _ABSENT), overrides.env_files, overrides.envs, "--env", workspace
    )
    secrets = read_variables(
        fields.get("secrets", _ABSENT), overrides.secret_files, overrides.secrets, "--secret", workspace
    )
    variables = {**envs, **secrets}
    mounts = fields.get("file_mounts", _ABSENT)
    if mounts.content and not with_mounts:
        warnings.append(mounts.describe("only `up` sends these; `exec` uses what is on the nodes."))
    return Task(
        name=fields["name"].text() if "name" in fields else None,
        resources=read_resources(fields.get("resources", _ABSENT), overrides.resources, warnings),
        num_nodes=fields["num_nodes"].integer(1, MAX_NODES) if "num_nodes" in fields else None,
        workdir=read_workdir(fields["workdir"], variables, workspace) if "workdir" in fields else None,
        file_mounts=read_mounts(mounts, variables, workspace) if with_mounts else (),
        envs=envs,
        secrets=secrets,
        setup=_script(fields.get("setup")),
        run=_script(fields.get("run")),
        warnings=tuple(warnings),
    )


def _script(value: Value | None) -> str | None:
    return value.text() if value and value.text().strip() else None


def _name_after(command: str) -> str | None:
    """The program alone, since its arguments may hold a secret."""
    words = command.split()
    return shorten(words[0]) if words and "=" not in words[0] else None
