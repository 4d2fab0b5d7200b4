"""What the controller may do for a job, and what can come of it."""

from typing import Literal, NamedTuple, Protocol

from skyiac.jobs.model import Order, Record


class Provisioned(NamedTuple):
    infra: str  # CLOUD/REGION
    machines: str
    hourly: float
    billed_since: float


class Submitted(NamedTuple):
    node_job: int


class Seen(NamedTuple):
    """Every node has answered, or node 0 says that the job has succeeded."""

    status: str  # the scheduler's
    exit_code: int | None = None
    note: str = ""
    has_notice: bool = False
    reports: tuple[tuple[int, float, int], ...] = ()  # of steps: the number, the moment and the total


class Silent(NamedTuple):
    """A node does not answer, and may well be running."""

    why: str
    is_confirmed: bool = False  # its cloud says that it runs. Else the fault may be this machine's network


class Gone(NamedTuple):
    """A machine is known to have ended."""

    why: str


class Released(NamedTuple):
    spend: float  # 0 if the state no longer knew


class Done(NamedTuple):
    pass


class Failure(NamedTuple):
    # After `full` and `nowhere` nothing of the cluster is left. The first may pass, and the second will not.
    kind: Literal["full", "nowhere", "refused", "interrupted", "error", "lost", "bug"]
    why: str


Result = Provisioned | Submitted | Seen | Silent | Gone | Released | Done | Failure


class Clusters(Protocol):
    """Called from many threads, and for one job by one at a time, except `interrupt`."""

    def act(self, job: Record, order: Order, is_last: bool) -> Result:
        """Do the job's step. `is_last` says that no other job of the order needs its files."""

    def interrupt(self, job: Record, order: Order) -> None:
        """Have a launch that is under way give up soon."""

    def tell(self, job: Record, text: str) -> None:
        """Add a line to the job's controller log."""

    def discard(self, order: Order) -> None:
        """All of its jobs have ended."""
