"""What an `admin_policy` is given."""

from dataclasses import dataclass

from skyiac.task.model import Task

HIDDEN = "<hidden>"  # the value of each of the task's secrets


@dataclass
class UserRequest:
    task: Task
    cluster_name: str
    command: str  # `up`, `exec`, `plan`, `apply` or `jobs launch`
