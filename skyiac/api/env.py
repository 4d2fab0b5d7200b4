from skyiac.core.events import OnEvent, ignore
from skyiac.core.workspace import Workspace
from skyiac.engine.environment import engine_variables
from skyiac.engine.install import find_engine


def env(workspace: Workspace, *, on_event: OnEvent = ignore) -> dict[str, str]:
    """The variables with which a plain `pulumi` works on skyiac's stacks. None of them is a secret."""
    return engine_variables(workspace, find_engine(workspace, on_event))
