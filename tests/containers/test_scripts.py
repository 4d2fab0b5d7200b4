"""The container's scripts, in a namespace of their own, where pids start at 1."""

import subprocess

from skyiac.agent.container import scripts
from tests.conftest import skip_or_fail
from tests.rig import hosts


def test_the_oldest_process_is_killed_first(tmp_path):
    if reason := hosts.why_unavailable():
        skip_or_fail(reason)
    script = """
        (ulimit -x 77; for _ in {1..20}; do sleep 1000 & done; jobs -p > started)
        bash -c 'kill() { echo "${@:2}"; builtin kill "$@"; }'"$1" end 77 0
    """
    command = ["unshare", "--pid", "--fork", "--mount-proc", "bash", "-c", script, "first", scripts.END]
    said = subprocess.check_output(command, cwd=tmp_path, env={"PATH": "/usr/bin:/bin", "HOME": tmp_path})
    started = (tmp_path / "started").read_bytes().split()
    assert started != sorted(started), "as text, 10 comes before 9"
    assert said.splitlines()[0].split() == started
