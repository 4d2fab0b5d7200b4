"""The channel between the nodes, and the relay that encrypts it."""

import contextlib
import hashlib
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skyiac.agent import digests, layout, wire
from skyiac.cluster import jobs
from skyiac.core.errors import SkyiacError
from skyiac.remote.keys import new_ssh_key, peer_certificate
from tests.rig.nodes import Nodes
from tests.rig.waiting import wait_until


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with contextlib.closing(Nodes(tmp_path_factory.mktemp("two"), 2)) as nodes:
        nodes.output("true", num_nodes=2)
        yield nodes


def relays(nodes):
    return [relay for rank in (0, 1) for relay in nodes.processes("skyiac-tls", rank)]


@pytest.mark.parametrize("certificate", ["the cluster's", "another cluster's", "none"])
def test_a_worker_answers_only_to_its_clusters_certificate(nodes, tmp_path, certificate):
    nodes.follow(nodes.exec("true", num_nodes=2))
    (listening,) = (c.laddr for c in nodes.daemon(1).net_connections() if c.status == "LISTEN")
    assert listening.ip == nodes.cluster.nodes[1].internal_ip
    assert not [c for c in nodes.daemon(0).net_connections() if c.status == "LISTEN"]
    own = nodes.agent_folder(1) / "peer.pem"
    context = ssl.create_default_context(cafile=own)
    context.check_hostname = False
    (tmp_path / "other.pem").write_text(peer_certificate(new_ssh_key()[0]))
    if certificate != "none":
        context.load_cert_chain(own if certificate == "the cluster's" else tmp_path / "other.pem")
    answer = {}
    with (
        context.wrap_socket(socket.create_connection(tuple(listening))) as stream,
        contextlib.suppress(OSError, EOFError),
    ):
        stream.sendall(wire.pack({"v": wire.PEER_VERSION, "op": "ping"}))
        answer = wire.read_frame(stream.recv)[0]
    assert ("life" in answer) == (certificate == "the cluster's")


@pytest.mark.parametrize(
    ("worker", "cause"),
    [("hangs up at once", ""), ("hangs up after the handshake", ""), ("is a stranger", "verify failed")],
)
def test_rank_0_takes_no_job_for_a_worker_that_fails_it(nodes, tmp_path, monkeypatch, worker, cause):
    (tmp_path / "other.pem").write_text(peer_certificate(new_ssh_key()[0]))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "other.pem" if cause else nodes.agent_folder(1) / "peer.pem")

    def shakes_hands():
        with listener.accept()[0] as connection, contextlib.suppress(OSError):
            if worker != "hangs up at once":
                context.wrap_socket(connection, server_side=True).close()
                return True
        return False

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        shook = pool.submit(shakes_hands)
        peer = {"address": "127.0.0.1", "port": listener.getsockname()[1]}
        monkeypatch.setattr(jobs, "_introduce_nodes", lambda *_: [peer])
        with pytest.raises(SkyiacError, match=f"cannot reach rank 1 .*{cause}"):
            nodes.exec("true", num_nodes=2)
    assert shook.result() == (worker == "hangs up after the handshake")


def test_a_workers_log_is_whole_though_the_relays_are_killed(nodes, tmp_path):
    pause = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    script = f"[ $SKYIAC_NODE_RANK = 0 ] || {{ seq 300000; echo half; {pause}; seq 300000; }}"
    job_id = nodes.exec(script, num_nodes=2)
    nodes.await_output(job_id, b"half")
    killed = relays(nodes)
    assert len(killed) >= 2
    for relay in killed:
        relay.kill()
    (tmp_path / "go").touch()
    job, output = nodes.follow(job_id)
    numbers = b"".join(b"%d\n" % number for number in range(1, 300_001))
    assert job.status == "SUCCEEDED" and output == numbers + b"half\n" + numbers


def test_strangers_who_say_nothing_or_nonsense_keep_no_job_waiting(nodes):
    (listening,) = (c.laddr for c in nodes.daemon(1).net_connections() if c.status == "LISTEN")
    with contextlib.ExitStack() as opened:
        for said in (b"", b"\x16\x03", b"GET / HTTP/1.1\r\n\r\n") * 20:
            opened.enter_context(socket.create_connection(tuple(listening))).sendall(said)
        assert nodes.output("echo ran", num_nodes=2).count(b"ran") == 2
    assert "Traceback" not in (nodes.agent_folder(1) / layout.DAEMON_LOG).read_text()


def test_idle_nodes_hold_no_openssl_and_the_next_job_brings_it_back(nodes):
    for _ in range(2):
        assert nodes.output("echo ran", num_nodes=2).count(b"ran") == 2
        wait_until(lambda: not relays(nodes), "the relays to leave")
        mapped = [one.path for rank in (0, 1) for one in nodes.daemon(rank).memory_maps()]
        assert mapped and not [path for path in mapped if "libssl" in path or "libcrypto" in path]


@pytest.mark.parametrize("missing", [(), ("_sha2", "_sha256")])
def test_names_from_hashes_are_those_of_hashlib_on_any_python(monkeypatch, missing):
    for name in missing:
        monkeypatch.setitem(sys.modules, name, None)
    assert digests.sha256(b"/data") == hashlib.sha256(b"/data").hexdigest()
