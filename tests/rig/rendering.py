"""Rendering many specs in one process, since loading a cloud's SDK takes longer than running its program."""

import asyncio
import contextvars
import json
import subprocess
import sys

from tests.rig.user import CHECKOUT


def render_all(specs, name="cluster"):
    """The resources of each spec, as `skyiac render --json` has them."""
    from skyiac.engine.rendering import request_for

    return render_requests([request_for(name, spec) for spec in specs])


def render_requests(requests):
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps(requests),
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


def _render(request):
    from pulumi.runtime import settings
    from skyiac.programs.render import resources_of

    asyncio.set_event_loop(None)  # as Python 3.14 starts
    settings.set_root_resource(None)
    try:
        return resources_of(request)
    except Exception as error:
        raise RuntimeError(request) from error


if __name__ == "__main__":
    json.dump([contextvars.Context().run(_render, request) for request in json.load(sys.stdin)], sys.stdout)
