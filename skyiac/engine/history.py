"""What a backend keeps besides its clusters: its own id, and an entry for each paid cluster that has ended.

Each is a stack with no resources, in a project of its own. Every kind of backend can hold that, and two
people never write the same one.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

from skyiac.core.events import OnEvent
from skyiac.core.files import write_private
from skyiac.core.model import check_format
from skyiac.core.pulumi_values import plain
from skyiac.core.workspace import PROJECT_NAME, Workspace
from skyiac.engine import reports
from skyiac.engine.runner import Outcome, Runner, open_runner
from skyiac.engine.stack import is_alive, listed_stacks

_PROJECT = f"{PROJECT_NAME}-history"
_FORMAT = 1
_DEAD_LOCK_SECONDS = 30
_BACKEND, _CLUSTER = "backend-", "cluster-"


class History:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def runner(self) -> Runner:
        return self._runner

    def backend_ids(self) -> list[str]:
        """Two first users may each have made one. All are the backend's."""
        return self.names(_BACKEND)

    def make_backend_id(self) -> str:
        if not (known := self.backend_ids()):
            known = [secrets.token_hex(8)]
            self._runner.run("stack init", "--no-select", "--stack", _BACKEND + known[0]).checked()
        return known[0]

    def cluster_ids(self) -> list[str]:
        return self.names(_CLUSTER)

    def read(self, cluster_id: str) -> dict[str, Any] | None:
        return self.read_entry(_CLUSTER + cluster_id)

    def write(self, cluster_id: str, entry: Mapping[str, Any]) -> None:
        self.write_entry(_CLUSTER + cluster_id, entry)

    def read_entry(self, name: str) -> dict[str, Any] | None:
        for resource in ((self._export(name) or {}).get("deployment") or {}).get("resources") or ():
            entry: dict[str, Any] = plain(resource["outputs"])
            check_format(f"The history's entry {name}", entry.get("version"), _FORMAT)
            return entry
        return None

    def mark(self, name: str) -> None:
        """An entry that is only a name."""
        if self._export(name) is None:
            self._change(name, "stack init", "--no-select").checked()

    def remove_entry(self, name: str) -> None:
        outcome = self._change(name, "stack rm", "--yes", "--force")
        if "no stack named" not in outcome.stderr:
            outcome.checked()

    def write_entry(self, name: str, entry: Mapping[str, Any]) -> None:
        runner = self._runner
        if (export := self._export(name)) is None:
            self._change(name, "stack init", "--no-select").checked()
            export = self._export(name) or {}
        root = {
            "urn": f"urn:pulumi:{name}::{_PROJECT}::pulumi:pulumi:Stack::{_PROJECT}-{name}",
            "type": "pulumi:pulumi:Stack",
            "custom": False,
            "outputs": {**entry, "version": _FORMAT},
        }
        deployment = {**(export.get("deployment") or {}), "resources": [root]}
        write_private(runner.folder / "entry.json", json.dumps({**export, "deployment": deployment}))
        self._change(name, "stack import", "--file", "entry.json").checked()

    def _change(self, name: str, *command: str) -> Outcome:
        """An entry is written in a moment, so a lock that stays the same for long is a dead engine's."""
        outcome = self._runner.run(*command, "--stack", name)
        holders, deadline = reports.lock_holders(outcome.stderr), time.monotonic() + _DEAD_LOCK_SECONDS
        while holders and reports.lock_holders(outcome.stderr) == holders:
            if time.monotonic() > deadline or all(one.is_here and not is_alive(one) for one in holders):
                self._runner.run("cancel", "--yes", "--stack", name)
                return self._runner.run(*command, "--stack", name)
            time.sleep(1)
            outcome = self._runner.run(*command, "--stack", name)
        return outcome

    def _export(self, name: str) -> dict[str, Any] | None:
        outcome = self._runner.run("stack export", "--stack", name)
        if outcome.code != 0 and "no stack named" in outcome.stderr:
            return None
        return dict(json.loads(outcome.checked().stdout))

    def names(self, prefix: str) -> list[str]:
        names = listed_stacks(self._runner)
        return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))


@contextlib.contextmanager
def open_history(workspace: Workspace, on_event: OnEvent) -> Iterator[History]:
    with open_runner(workspace, on_event, _PROJECT) as runner:
        yield History(runner)
