"""Exporting many specs in one process, and noting which lines of the cloud's program none of them ran."""

import asyncio
import contextvars
import json
import subprocess
import sys
import threading

from skyiac.clouds import RENTED
from tests.rig.user import CHECKOUT


def request(spec, name="cluster", **lookups):
    """A look-up that is None is taken away."""
    from skyiac.engine.rendering import request_for

    asked = request_for(name, spec.narrowed(None))
    found = {key: value for key, value in {**asked["lookups"], **lookups}.items() if value is not None}
    return {**asked, "lookups": found, "header": ["A test's."]}


def export_all(requests):
    """Each request's module or `{error}`, and the lines."""
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps(requests),
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


def _export(asked):
    from pulumi.runtime import settings
    from skyiac.programs.terraform.module import module_of

    from skyiac.core.errors import SkyiacError

    asyncio.set_event_loop(None)  # as Python 3.14 starts
    settings.set_root_resource(None)
    try:
        return module_of(asked)
    except SkyiacError as error:
        return {"error": f"{error.message} {error.hint}"}


def _lines_of(code):
    if code.co_name == "__annotate__":  # from Python 3.14 on, annotations are code that runs only on demand
        return set()
    inner = (line for one in code.co_consts if hasattr(one, "co_lines") for line in _lines_of(one))
    return {*inner, *(line for _, _, line in code.co_lines() if line)}


def _main():
    from skyiac import programs

    requests, folder = json.load(sys.stdin), CHECKOUT.joinpath(*programs.__path__)
    package = RENTED[next(iter(requests.values()))["spec"]["cloud"]].package
    files = [*folder.glob(f"{package}.py"), *folder.glob(f"{package}/*.py")]
    unrun = {str(file): _lines_of(compile(file.read_text(), file, "exec")) for file in files}
    assert unrun

    def note(frame, event, argument):
        if (lines := unrun.get(frame.f_code.co_filename)) is None:
            return None
        lines.discard(frame.f_lineno)
        return note

    sys.settrace(note)
    threading.settrace(note)
    modules = {name: contextvars.Context().run(_export, asked) for name, asked in requests.items()}
    json.dump([modules, [f"{file}:{line}" for file in unrun for line in sorted(unrun[file])]], sys.stdout)


if __name__ == "__main__":
    _main()
