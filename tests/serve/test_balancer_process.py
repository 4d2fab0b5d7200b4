"""How a data plane starts, is taken over and ends."""

import os
import signal
import socket
import stat
import subprocess
import sys

import psutil
import pytest

from skyiac.agent.layout import NODE_MARKER
from skyiac.core.errors import SkyiacError
from skyiac.serve.balancer import control
from skyiac.serve.balancer.plane import LOG, PLANES, Settings, Target, open_plane
from tests.rig import balancers
from tests.rig.user import CHECKOUT
from tests.rig.waiting import lose_folder, wait_until

own_balancer = balancers.own_balancer
soak = pytest.mark.soak

CONTROLLER = """
import os, pathlib, signal, sys
from skyiac.serve.balancer.plane import Settings, Target, open_plane
plane = open_plane(sys.argv[1], pathlib.Path(sys.argv[2]))
plane.ensure_running(Settings("127.0.0.1", int(sys.argv[3])))
plane.set_replicas([Target(int(sys.argv[4]), int(sys.argv[5]))], holds=True)
assert "aiohttp" not in sys.modules
os.killpg(0, signal.SIGKILL)
"""


def leader(balancer):
    return psutil.Process(int((balancer.folder / control.LOCK).read_text()))


def test_it_outlives_its_controller_and_the_next_takes_it_over(own_balancer):
    balancer, replica = own_balancer, own_balancer.replica()
    words = (balancer.name, balancer.folder, balancer.port, replica.id, replica.port)
    kept = {"HOME": "/nowhere", "SKYIAC_HOME": "/home", NODE_MARKER: "node-0", "PYTHONPATH": str(CHECKOUT)}
    controller = subprocess.run(
        [sys.executable, "-c", CONTROLLER, *map(str, words)],
        env={**kept, "PATH": os.environ["PATH"], "AWS_SECRET_ACCESS_KEY": "secret"},
        capture_output=True,
        start_new_session=True,
    )
    assert controller.returncode == -signal.SIGKILL, controller.stderr
    processes, slow = balancer.processes(), balancer.send("/slow")
    for process in processes:
        assert kept.items() <= process.environ().items() and "AWS_SECRET_ACCESS_KEY" not in process.environ()
    for path in (balancer.folder, *balancer.folder.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    balancer.await_counts(1)
    with balancer.load() as go_on:
        balancer.configure()
        balancer.serve(replica, holds=True)
        go_on()
    replica.go.set()
    assert slow.outcome() == 200 and balancer.processes() == processes
    with pytest.raises(SkyiacError, match="address cannot be changed"):
        balancer.plane.ensure_running(Settings("127.0.0.1", balancers.free_port()))
    balancer.plane.stop()
    assert not balancer.processes()
    events = [line.split()[2] for line in balancer.log().splitlines()]
    assert events == ["Started", "Replicas:", "Stopped:"]


def test_a_killed_one_starts_again_with_the_last_replicas_and_ends_with_its_folder(own_balancer):
    balancer = own_balancer
    old, new = balancer.start()
    leader(balancer).kill()
    wait_until(lambda: not balancer.processes(), "all of its processes to end")
    for call in (balancer.plane.counts, lambda: balancer.serve(new, draining=[old])):
        with pytest.raises(SkyiacError, match="is not running"):
            call()
    balancer.configure()
    assert {balancer.who() for _ in range(4)} == {new.id}
    lose_folder(balancer.folder)
    wait_until(lambda: not balancer.processes(), "it to end")
    assert not balancer.folder.exists()


@pytest.mark.parametrize("own_balancer", ["builtin", pytest.param("haproxy", marks=soak)], indirect=True)
def test_a_port_in_use_is_named(own_balancer):
    with socket.create_server(("127.0.0.1", own_balancer.port), reuse_port=True):
        with pytest.raises(SkyiacError, match=f"127.0.0.1:{own_balancer.port}: the port is in use"):
            own_balancer.configure()
        wait_until(lambda: not own_balancer.processes(), "it to end")


@soak
@pytest.mark.parametrize("own_balancer", ["haproxy"], indirect=True)
def test_old_haproxies_end_and_a_killed_one_is_replaced(own_balancer):
    def workers():
        return [process for process in balancer.processes() if process.name() == "haproxy"]

    balancer = own_balancer
    (replica,) = balancer.start(1)
    slow = balancer.send("/slow")
    balancer.await_counts(1)
    balancer.configure(policy="round_robin")
    assert len(workers()) == 2
    replica.go.set()
    assert slow.outcome() == 200
    slow.close()
    wait_until(lambda: len(workers()) == 1, "the old one to end")
    (killed,) = workers()
    killed.kill()
    wait_until(lambda: killed not in balancer.processes(), "its end")
    assert balancer.who() == replica.id and balancer.plane.counts().requests == 2


@soak
def test_one_that_hangs_is_stopped_all_the_same(own_balancer):
    own_balancer.configure()
    leader(own_balancer).suspend()
    own_balancer.plane.stop()
    assert not own_balancer.processes()


@soak
def test_the_other_plane_takes_its_place(own_balancer):
    (replica,) = own_balancer.start(1)
    (other,) = set(PLANES) - {own_balancer.name}
    open_plane(other, own_balancer.folder).ensure_running(Settings("127.0.0.1", own_balancer.port))
    assert own_balancer.who() == replica.id and f"Started ({other})" in own_balancer.log()


@soak
@pytest.mark.parametrize("own_balancer", ["builtin"], indirect=True)
def test_the_log_is_bounded(own_balancer):
    own_balancer.configure()
    for number in range(400):
        targets = [Target(10**12 + number + each, 1, is_draining=True) for each in range(200)]
        own_balancer.plane.set_replicas(targets, holds=False)
    sizes = [path.stat().st_size for path in own_balancer.folder.glob(f"{LOG}*")]
    assert len(sizes) == 2 and max(sizes) <= 10**6


@soak
def test_a_long_path_works_without_proc(own_balancer, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    (replica,) = own_balancer.start(1)
    assert own_balancer.who() == replica.id
