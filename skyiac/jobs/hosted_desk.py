"""The desk on a controller's own cluster, behind an SSH channel. It runs in the folder that host.py fills."""

import contextlib
import os
import sys
from pathlib import Path

from skyiac.agent import wire
from skyiac.core.errors import InputError, JobNotFoundError, SkyiacError
from skyiac.core.events import Event, Notice
from skyiac.core.files import make_private_folder
from skyiac.core.workspace import Workspace
from skyiac.jobs.desk import FrontDesk

MODULE = "skyiac.jobs.hosted_desk"
FOLDER = "jobs"
VERSION = 1
ERRORS = {"no_job": JobNotFoundError, "input": InputError, "other": SkyiacError}


def main() -> None:
    root, user = Path.cwd(), ""
    make_private_folder(root / FOLDER)

    def workspace() -> Workspace:
        from skyiac.controller import credentials, host

        return credentials.workspace_in(root / host.USERS / user, os.environ)

    notices: list[Event] = []
    desk = FrontDesk(root / FOLDER, workspace, os.environ, notices.append)
    if sys.argv[1:] == ["wake"]:
        desk.ask("list", ids=[])
        return
    _write(wire.GREETING)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request, _ = wire.read_frame(sys.stdin.buffer.read)
            user = request["user"]
            answer = _answer(desk, request)
            _write(
                wire.pack({**answer, "warnings": [one.text for one in notices if isinstance(one, Notice)]})
            )
            notices.clear()


def _answer(desk: FrontDesk, request: wire.Message) -> wire.Message:
    try:
        if request["v"] != VERSION:
            raise SkyiacError(
                f"The controller speaks protocol {VERSION}, not {request['v']}.", "Upgrade skyiac."
            )
        return {"answer": desk.ask(request["op"], **request["fields"])}
    except SkyiacError as error:
        kind = next(name for name, kind in ERRORS.items() if isinstance(error, kind))
        return {"refusal": [kind, error.message, error.hint]}
    except Exception as error:  # the client would else hear only that the connection was lost
        return {"refusal": ["other", f"On the controller: {type(error).__name__}: {error}", "Try again."]}


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
