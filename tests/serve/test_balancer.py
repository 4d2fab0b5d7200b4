"""What both data planes do with requests."""

import collections
import concurrent.futures
import contextlib
import gzip
import hashlib
import http.client
import os
import socket
import ssl
import threading
import time

import pytest

from skyiac.core.errors import SkyiacError
from skyiac.serve.balancer import choosing
from skyiac.serve.balancer.plane import Target
from tests.rig import balancers
from tests.rig.balancers import certificate
from tests.rig.waiting import wait_until

balancer, shared_balancer = balancers.balancer, balancers.shared_balancer
soak = pytest.mark.soak

UPGRADE = (
    b"Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
)
SWITCH = (
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n"
)
MEGABYTE = os.urandom(2**20)


def digests(*keys):
    return tuple(hashlib.sha256(key.encode()).hexdigest() for key in keys)


def occupy(balancer, count, more=b""):
    """Slow requests, each of which is on a replica before the next is sent."""
    clients, before = [], sum(balancer.plane.counts().in_flight.values())
    while len(clients) < count:
        clients.append(balancer.send("/slow", more=more))
        balancer.await_counts(before + len(clients))
    return clients


def stream(call):
    call.start_stream()
    call.event(b"data: one\n\n")
    call.replica.go.wait()
    call.event(b"data: two\n\n")
    call.event(b"")


def echo_socket(call):
    call.send(SWITCH + b"hello")
    with contextlib.suppress(ConnectionError):
        while data := call.file.read1(2**16):
            call.send(data)
    call.replica.hang_ups += 1


def open_socket(balancer):
    client = balancer.send(more=UPGRADE)
    head = client.until(b"hello").lower()
    assert (
        head.startswith(b"http/1.1 101") and b"upgrade: websocket" in head and b"connection: upgrade" in head
    )
    return client


def megabytes_until_blocked(connection):
    connection.settimeout(0.2)
    for sent in range(200):
        try:
            connection.sendall(MEGABYTE)
        except TimeoutError:
            return sent
    return 200


# Choosing a replica


def test_round_robin_takes_turns_whatever_the_load(balancer):
    replicas = balancer.start(3, policy="round_robin")
    occupy(balancer, 1)
    assert collections.Counter(balancer.who() for _ in range(12)) == {one.id: 4 for one in replicas}


def test_least_load_avoids_the_busy_replica_and_ignores_weights(balancer):
    busy, idle = balancer.start()
    balancer.serve(busy)
    occupy(balancer, 3)
    balancer.plane.set_replicas([Target(busy.id, busy.port, 100), Target(idle.id, idle.port)], holds=False)
    assert {balancer.who() for _ in range(6)} == {idle.id}
    occupy(balancer, 5)
    assert balancer.in_flight(busy, idle) == [4, 4]


def test_instance_aware_least_load_fills_by_capacity(balancer):
    big, small = balancer.start(policy="instance_aware_least_load")
    balancer.plane.set_replicas(
        [Target(big.id, big.port, 1.5), Target(small.id, small.port, 0.5)], holds=False
    )
    occupy(balancer, 16)
    assert balancer.in_flight(big, small) in ([12, 4], [13, 3])


def test_a_session_stays_on_its_replica_and_few_move_when_one_comes(balancer):
    *old, new = balancer.start(4, policy="header_affinity", affinity_header="X-Chat#'$%&")

    def places(*replicas):
        balancer.serve(*replicas)
        found = [balancer.who(more=b"x-chat#'$%%&: talk, %d\r\n" % number) for number in range(60)]
        owners = choosing.owners([replica.id for replica in replicas])
        assert found == [owners[choosing.bucket(b"talk, %d" % number)] for number in range(60)]
        return found

    before, after = places(*old), places(*old, new)
    moved = [now for then, now in zip(before, after, strict=True) if now != then]
    assert set(before) == {one.id for one in old} and set(moved) == {new.id} and len(moved) < 30
    assert places(*old) == before


def test_affinity_gives_way_to_least_load_without_the_header_or_room(balancer):
    replicas = balancer.start(policy="header_affinity", max_in_flight_per_replica=3)
    session = b"X-Session-Id: one\r\n"
    home = balancer.who(more=session)
    occupy(balancer, 2, session)
    assert balancer.plane.counts().in_flight[home] == 2 and home not in {balancer.who() for _ in range(4)}
    occupy(balancer, 2, session)
    assert sorted(balancer.in_flight(*replicas)) == [1, 3]


# What passes


@pytest.mark.parametrize(
    "target", ["//a/../b/./%2e%2F%7e;x=1?q=%41+b&&c=%zz&d=[1]|^", "/?", "/-/metrics/more"]
)
def test_path_query_and_body_pass_byte_for_byte(balancer, target):
    (replica,) = balancer.start(1)
    packed = gzip.compress(b"text" * 100)
    replica.script = lambda call: (call.read(), call.reply(packed, 207, b"Content-Encoding: gzip\r\n"))
    reply = balancer.ask(target, "PATCH", b"Content-Encoding: gzip\r\nX-Name: caf\xe9 \xc3\xa9\r\n", packed)
    (call,) = replica.calls
    assert (call.method, call.target.decode(), call.body) == (b"PATCH", target, packed)
    assert dict(call.fields) == {
        "host": b"service",
        "content-encoding": b"gzip",
        "content-length": b"%d" % len(packed),
        "x-name": b"caf\xe9 \xc3\xa9",
        "x-forwarded-for": b"127.0.0.1",
        "x-forwarded-proto": b"http",
        "via": b"1.1 skyiac",
    }
    assert (reply.status, reply.reason, reply.body) == (207, "Fine", packed)
    assert {name.lower() for name in reply.headers} == {"content-encoding", "content-length"}


@pytest.mark.parametrize("is_held", [False, True])
def test_headers_follow_the_rules_for_proxies(balancer, is_held):
    (replica,) = balancer.start(1)
    private = b"Connection: X-Hop, content-length\r\nx-hop: 1\r\nKeep-Alive: timeout=5\r\n"
    cookies = b"Set-Cookie: a=1, b\r\nSet-Cookie: c=\xe9\r\nProxy-Authenticate: Basic\r\n"
    replica.script = lambda call: (call.read(), call.reply(b"ok", more=private + cookies))
    balancer.serve(*[] if is_held else [replica], holds=True)
    client = balancer.send(
        "/",
        "POST",
        private + b"Connection: X-Forwarded-Proto, Upgrade\r\nUpgrade: h2c\r\nTE: trailers\r\n"
        b"Proxy-Authorization: Basic eA==\r\nProxy-Connection: keep-alive\r\nX-Twice: 1\r\nX-Twice: 2\r\n"
        b"X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-For: 192.0.2.2\r\nX-Forwarded-Proto: https\r\n"
        b"Via: 1.0 other\r\n",
        b"body",
    )
    if is_held:
        balancer.await_counts(waiting=1)
        balancer.serve(replica)
    reply, (call,) = client.reply(), replica.calls
    assert call.body == b"body" and {name: call.values(name) for name, _ in call.fields} == {
        "host": [b"service"],
        "content-length": [b"4"],
        "x-twice": [b"1", b"2"],
        "x-forwarded-for": [b"192.0.2.1, 192.0.2.2, 127.0.0.1"],
        "x-forwarded-proto": [b"http"],
        "via": [b"1.0 other", b"1.1 skyiac"],
    }
    assert sorted((name.lower(), value) for name, value in reply.getheaders()) == [
        ("content-length", "2"),
        ("set-cookie", "a=1, b"),
        ("set-cookie", "c=é"),
    ]


HOPS = b"Keep-Alive", b"TE", b"Proxy-Authenticate", b"Proxy-Authorization", b"Proxy-Connection"


def test_each_rule_for_proxies_holds_with_no_other_header_to_draw_attention(balancer):
    (replica,) = balancer.start(1)
    ours = {"x-forwarded-for": [b"127.0.0.1"], "x-forwarded-proto": [b"http"], "via": [b"1.1 skyiac"]}
    for sent, changed in {
        **{b"%b: 1" % name: {} for name in (*HOPS, b"Upgrade", b"X-Forwarded-Proto")},
        b"Connection: X-Hop\r\nX-Hop: 1": {},
        b"Connection: Via, X-Forwarded-For, X-Forwarded-Proto": {},
        b"Connection: Via, X-Forwarded-For\r\nVia: 1.0 other\r\nX-Forwarded-For: 192.0.2.1": {},
        b"X-Forwarded-For: 192.0.2.1": {"x-forwarded-for": [b"192.0.2.1, 127.0.0.1"]},
        b"Via: 1.0 other\r\nX-Forwarded-Proto: https": {"via": [b"1.0 other", b"1.1 skyiac"]},
        b"Proxy-Status: a\r\nDate: b": {"proxy-status": [b"a"], "date": [b"b"]},
    }.items():
        assert balancer.who(more=sent + b"\r\n") == replica.id
        call = replica.calls[-1]
        arrived = {name: call.values(name) for name, _ in call.fields if name != "host"}
        assert arrived == ours | changed, sent
    for sent in (*(b"%b: 1" % name for name in HOPS), b"Connection: Via\r\nVia: 1.0 other"):
        replica.script = lambda call, sent=sent: call.reply(b"ok", more=sent + b"\r\n")
        assert [name.lower() for name in balancer.ask().headers] == ["content-length"], sent


def test_replies_without_a_body_leave_the_connections_usable(balancer):
    (replica,) = balancer.start(1)
    client = balancer.client()
    assert client.send(method="HEAD").reply().headers["Content-Length"] == str(len(str(replica.id)))
    replica.script = lambda call: call.send(b"HTTP/1.1 %b Empty\r\n\r\n" % call.target[1:])
    assert [client.send(f"/{status}").reply().status for status in (204, 304, 204)] == [204, 304, 204]
    assert replica.accepted < 4


def test_a_reply_that_ends_with_its_connection_and_an_old_client_are_served(balancer):
    (replica,) = balancer.start(1)
    replica.script = lambda call: (call.send(b"HTTP/1.0 200 OK\r\n\r\n" + MEGABYTE), call.close())
    assert balancer.ask().body == MEGABYTE
    replica.script, client = stream, balancer.client()
    replica.go.set()
    client.socket.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert client.reply().body == b"data: one\n\ndata: two\n\n"
    assert replica.calls[-1].values("via") == [b"1.0 skyiac"]


def test_headers_have_limits_and_nonsense_reaches_no_replica(balancer):
    (replica,) = balancer.start(1)

    def fields(count, size):
        return b"".join(b"X-%d: %b\r\n" % (number, b"v" * size) for number in range(count))

    for more in (fields(1, 14_000), fields(90, 140)):
        assert balancer.ask(more=more).status == 200
    assert balancer.ask("/" + "p" * 14_000).status == 200
    both = b"Content-Length: 1\r\nContent-Length: 2\r\n"
    for more in (fields(1, 17_000), fields(3, 5_600), fields(110, 1), b"No colon\r\n", both):
        assert balancer.send(more=more).outcome() in (400, 431)
    assert balancer.ask("127.0.0.1:1", "CONNECT").status in (400, 405)
    assert len(replica.calls) == 3


@pytest.mark.parametrize("reply", [b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"v" * 40_000])
def test_a_reply_that_is_not_http_is_a_502_and_is_not_retried(balancer, reply):
    replicas = balancer.start()
    for replica in replicas:
        replica.script = lambda call: call.send(reply)
    assert balancer.ask().status == 502 and sum(len(replica.calls) for replica in replicas) == 1


# Streams


def test_events_arrive_at_once_and_a_silence_may_outlast_the_connect_timeout(balancer):
    (replica,) = balancer.start(1, connect_timeout_seconds=0.1)
    replica.script = lambda call: (time.sleep(0.25), stream(call))
    reply = balancer.send().head()
    assert reply.read(11) == b"data: one\n\n"
    threading.Timer(0.25, replica.go.set).start()
    assert reply.read() == b"data: two\n\n" and len(replica.calls) == 1


def test_no_event_waits_for_the_next(balancer):
    (replica,) = balancer.start(1)
    turn = threading.Semaphore(0)

    def one_by_one(call):
        call.start_stream()
        for _ in range(50):
            turn.acquire()
            call.event(b"token")

    replica.script = one_by_one
    reply, start = balancer.send().head(), time.monotonic()
    for _ in range(50):
        turn.release()
        assert reply.read(5) == b"token"
    assert time.monotonic() - start < 1.5  # the kernel keeps a corked packet for 40 to 200 ms


def test_the_stream_timeout_ends_a_silence_but_not_a_slow_stream(balancer):
    (replica,) = balancer.start(1, stream_timeout_seconds=0.5)

    def drip(call):
        call.start_stream()
        for _ in range(8):
            call.event(b"x")
            time.sleep(0.1)
        call.event(b"")

    scripts = {b"/before": lambda call: call.await_hang_up(), b"/during": stream, b"/drip": drip}
    replica.script = lambda call: scripts[call.target](call)
    clients = [balancer.send(target.decode()) for target in scripts]
    assert [client.outcome() for client in clients] == [504, "cut", 200]
    balancer.await_counts()
    assert len(replica.calls) == 3


def test_an_upload_reaches_the_replica_as_it_comes_and_its_reply_may_overlap(balancer):
    (replica,) = balancer.start(1)

    def echo(call):
        call.start_stream()
        for piece in call.pieces():
            call.event(piece)
        call.event(b"")

    replica.script = echo
    client = balancer.send("/", "POST", b"Transfer-Encoding: chunked\r\n")
    reply = client.head()
    for word in (b"one", b"two"):
        client.socket.sendall(b"3\r\n%b\r\n" % word)
        assert reply.read(3) == word
    client.socket.sendall(b"0\r\n\r\n")
    assert reply.read() == b""


def test_a_large_upload_arrives_whole(balancer):
    (replica,) = balancer.start(1)
    assert balancer.who("/", "PUT", body=MEGABYTE * 20) == replica.id
    assert replica.calls[0].digest.digest() == hashlib.sha256(MEGABYTE * 20).digest()


@pytest.mark.parametrize("is_socket", [False, True])
@pytest.mark.parametrize("deaf", ["client", "replica", "both"])
def test_a_side_that_does_not_read_holds_the_other_back_until_it_goes(balancer, is_socket, deaf):
    (replica,) = balancer.start(1)
    length, sent = b"Content-Length: %d\r\n" % 2**30, []

    def flood(call):
        call.send(SWITCH + b"hello" if is_socket else b"HTTP/1.1 200 OK\r\n" + length + b"\r\n")
        sent.append(0 if deaf == "replica" else megabytes_until_blocked(call.connection))
        replica.go.wait()
        call.connection.close()
        call.file.close()

    replica.script = flood
    client = open_socket(balancer) if is_socket else balancer.send("/", "POST", length * (deaf != "client"))
    assert deaf == "client" or megabytes_until_blocked(client.socket) < 50
    assert wait_until(lambda: sent, "the reply to block")[0] < 50
    if deaf == "client":
        client.close()
    elif deaf == "replica":
        replica.go.set()
    else:
        for _ in range(2):  # the second may get its slot
            balancer.serve(balancer.replica())
    balancer.await_counts()


def test_the_replica_decides_on_100_continue(balancer):
    (replica,) = balancer.start(1)
    expect = b"Expect: 100-continue\r\nContent-Length: 4\r\n"
    replica.script = lambda call: (
        call.send(b"HTTP/1.1 100 Continue\r\n\r\n"),
        call.read(),
        call.reply(call.body),
    )
    client = balancer.send("/", "POST", expect)
    assert client.until(b"\r\n\r\n").startswith(b"HTTP/1.1 100")
    client.socket.sendall(b"body")
    assert client.reply().body == b"body"
    replica.script = lambda call: (call.reply(status=413), call.close())
    assert balancer.send("/", "POST", expect).until(b"\r\n").startswith(b"HTTP/1.1 413")


def test_a_websocket_passes_both_ways_and_counts_until_it_closes(balancer):
    replica, other = balancer.start()
    balancer.serve(replica)
    replica.script = echo_socket
    client = open_socket(balancer)
    balancer.serve(other, draining=[replica])
    client.socket.sendall(b"\x81\x80\r\n\r\n\x00\xffend")
    assert client.until(b"end") == b"\x81\x80\r\n\r\n\x00\xffend" and balancer.in_flight(replica) == [1]
    assert replica.calls[0].values("upgrade") == [b"websocket"]
    client.close()
    wait_until(lambda: replica.hang_ups, "the replica to see the end")
    balancer.await_counts()


def test_a_refused_websocket_gets_the_replicas_reply(balancer):
    (replica,) = balancer.start(1)
    assert balancer.who(more=UPGRADE) == replica.id


@pytest.mark.parametrize("moment", ["uploading", "waiting", "streaming"])
def test_a_hang_up_cancels_the_request(balancer, moment):
    (replica,) = balancer.start(1)
    replica.script = lambda call: (moment == "streaming" and call.start_stream(), call.await_hang_up())
    client = balancer.send("/", "POST", b"Content-Length: %d\r\n" % (moment == "uploading"))
    wait_until(lambda: replica.calls, "the request")
    if moment == "streaming":
        client.head()
    client.close()
    wait_until(lambda: replica.hang_ups, "the replica to see the hang-up", 5)
    balancer.await_counts()
    assert len(replica.calls) == 1


# Failures


@pytest.mark.parametrize("policy", ["least_load", pytest.param("round_robin", marks=soak), "header_affinity"])
def test_a_request_that_reached_no_replica_goes_to_another(balancer, policy):
    dead, alive = balancer.start(policy=policy, connect_timeout_seconds=0.2)
    dead.close()
    for number in range(12):
        assert balancer.who("/", "POST", b"X-Session-Id: %d\r\n" % number, MEGABYTE) == alive.id
    assert [call.body for call in alive.calls] == [MEGABYTE] * 12
    wait_until(lambda: f"Replica {dead.id} looks dead" in balancer.log(), "the log")
    revived = balancer.replica(dead.port)
    sessions = (b"X-Session-Id: %d\r\n" % number for number in range(10**6))
    wait_until(lambda: balancer.who(more=next(sessions)) == revived.id, "it to be chosen again")


def test_a_connection_that_is_not_accepted_counts_until_it_times_out_and_goes_elsewhere(balancer):
    (alive,) = balancer.start(1, connect_timeout_seconds=0.4)
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        deaf = Target(0, full.getsockname()[1])
        balancer.plane.set_replicas([deaf], holds=False)
        start, client = time.monotonic(), balancer.send("/", "POST", body=b"x")
        balancer.await_counts(1)
        balancer.plane.set_replicas(
            [deaf._replace(is_draining=True), Target(alive.id, alive.port)], holds=False
        )
        assert balancer.plane.counts().in_flight[0] == 1 or time.monotonic() - start > 0.4
        assert int(client.reply().body) == alive.id


@pytest.mark.parametrize(
    ("method", "body", "status"),
    [("GET", None, 200), ("PUT", b"again", 200), ("POST", b"once", 502), ("PUT", MEGABYTE, 502)],
    ids=["GET", "PUT", "POST", "large PUT"],
)
def test_a_request_that_may_have_run_is_retried_only_if_idempotent(balancer, method, body, status):
    replicas, calls = balancer.start(), []

    def drop_first(call):
        call.read()
        calls.append(call)
        return call.close() if len(calls) == 1 else call.reply()

    for replica in replicas:
        replica.script = drop_first
    assert balancer.ask("/", method, body=body).status == status
    assert [call.body for call in calls] == [body or b""] * (2 if status == 200 else 1)
    assert len({call.replica for call in calls}) == len(calls)


def test_retries_end(balancer):
    replicas = balancer.start()
    assert balancer.ask("/drop").status == 502
    assert sum(len(replica.calls) for replica in replicas) == 4


@pytest.mark.parametrize(
    "start",
    [b"Content-Length: 9\r\n\r\npart", b"Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"],
    ids=["length", "chunks"],
)
def test_a_reply_that_is_cut_off_looks_it_and_is_not_retried(balancer, start):
    replicas = balancer.start()
    for replica in replicas:
        replica.script = lambda call: (call.send(b"HTTP/1.1 200 OK\r\n" + start), call.replica.go.wait())
    reply = balancer.send().head()
    assert reply.read(4) == b"part"
    next(replica for replica in replicas if replica.calls).die()
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        reply.read()
    assert sum(len(replica.calls) for replica in replicas) == 1


def test_a_dead_replica_behind_a_tunnel_costs_one_request_and_is_used_again_once_alive(balancer):
    dead, alive = balancer.start()
    dead.die(behind_tunnel=True)
    assert [balancer.send("/", "POST", body=b"x").outcome() for _ in range(30)].count(200) == 29
    assert balancer.metrics()[f'skyiac_replica_up{{replica="{dead.id}"}}'] == 0
    probes = dead.accepted
    wait_until(lambda: dead.accepted > probes, "another look at it")
    assert {balancer.who("/", "POST") for _ in range(4)} == {alive.id}
    dead.is_dead = False
    wait_until(lambda: balancer.who() == dead.id, "it to be chosen again")


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_replica_that_dies_under_load_costs_at_most_the_posts_sent_to_it(balancer, method):
    dead, _ = balancer.start()
    outcomes = []

    def work():
        client = balancer.client()
        for _ in range(100):
            outcomes.append(outcome := client.send("/", method).outcome())
            client = client if outcome == 200 else balancer.client()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        work_done = [pool.submit(work) for _ in range(4)]
        wait_until(lambda: len(dead.calls) > 20, "some load", pause=0.001)
        dead.die(behind_tunnel=True)
    assert [done.exception() for done in work_done] == [None] * 4
    # One that was on it when it died, and one that was sent before that was known.
    assert 400 - outcomes.count(200) <= (2 * 4 if method == "POST" else 0)


def test_the_only_replica_is_tried_though_it_looked_dead(balancer):
    (replica,) = balancer.start(1, connect_timeout_seconds=0.1)
    replica.die(behind_tunnel=True)
    assert balancer.ask("/", "POST").status == 502
    replica.is_dead = False
    assert balancer.who("/", "POST") == replica.id
    replica.close()
    reply = balancer.ask("/", "POST")
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")


def test_an_error_status_is_passed_on_and_takes_no_replica_out(balancer):
    failing, _ = balancer.start(policy="round_robin")
    failing.script = lambda call: call.reply(status=502)
    assert sorted(balancer.ask().status for _ in range(8)) == [200] * 4 + [502] * 4


@soak
def test_no_post_is_sent_on_a_connection_that_a_replica_may_be_closing(balancer):
    (replica,) = balancer.start(1)
    replica.idle_limit = 1.9
    clients = occupy(balancer, 50)
    replica.go.set()
    assert {client.outcome() for client in clients} == {200}
    for _ in range(20):  # light use must not keep the others open
        assert balancer.who("/", "POST") == replica.id
        time.sleep(0.1)
    replica.go.clear()
    for client in clients:
        client.send("/slow", "POST")
    balancer.await_counts(50)
    replica.go.set()
    assert {client.outcome() for client in clients} == {200}
    time.sleep(2)
    assert clients[0].send("/", "POST").outcome() == 200


# Holding and overload


def test_with_no_replica_the_answer_is_a_quick_503(balancer):
    (replica,) = balancer.start(1)
    balancer.serve(draining=[replica])
    before, reply = balancer.plane.counts().requests, balancer.ask()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1") and not replica.calls
    assert balancer.plane.counts().requests == before + 1


def test_held_requests_go_to_the_first_replica_within_its_limit(balancer):
    balancer.configure(max_waiting=4, max_in_flight_per_replica=2)
    balancer.serve(holds=True)
    before = balancer.plane.counts().requests
    leaving, *clients = (balancer.send("/slow", "POST", body=b"%d" % number) for number in range(4))
    balancer.await_counts(waiting=4)
    assert balancer.ask().status == 503
    leaving.close()
    balancer.await_counts(waiting=3)
    replica = balancer.replica()
    balancer.serve(replica, holds=True)
    balancer.await_counts(2, 1)
    replica.go.set()
    assert [client.outcome() for client in clients] == [200] * 3
    assert sorted(call.body for call in replica.calls) == [b"1", b"2", b"3"]
    assert balancer.plane.counts().requests == before + 5


def test_a_held_websocket_opens(balancer):
    balancer.configure()
    balancer.serve(holds=True)
    client, replica = balancer.send(more=UPGRADE), balancer.replica()
    balancer.await_counts(waiting=1)
    replica.script = echo_socket
    balancer.serve(replica)
    client.until(b"hello")
    client.socket.sendall(b"ping")
    assert client.until(b"ping") == b"ping" and balancer.in_flight(replica) == [1]


def test_a_hold_ends_with_its_time_or_when_holding_does(balancer):
    balancer.configure(hold_seconds=0.2, stream_timeout_seconds=0.05)
    balancer.serve(holds=True)
    start, reply = time.monotonic(), balancer.ask()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1") and time.monotonic() - start > 0.19
    balancer.configure()
    client = balancer.send()
    balancer.await_counts(waiting=1)
    balancer.serve(holds=False)
    assert client.outcome() == 503


@pytest.mark.parametrize("room", [0, 2])
def test_overload_gets_a_quick_503_and_those_who_wait_their_turn(balancer, room):
    replicas = balancer.start(max_in_flight_per_replica=2, max_waiting=room)
    before = balancer.metrics()["skyiac_overloads_total"]
    clients = occupy(balancer, 4) + [balancer.send() for _ in range(room)]
    balancer.await_counts(4, room)
    reply = balancer.ask()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert balancer.metrics()["skyiac_overloads_total"] == before + 1
    for replica in replicas:
        replica.go.set()
    assert {client.outcome() for client in clients} == {200}


def test_a_waiting_request_leaves_with_its_client_or_its_time(balancer):
    (replica,) = balancer.start(1, max_in_flight_per_replica=1, hold_seconds=0.5)
    occupy(balancer, 1)
    leaving, staying = balancer.send(), balancer.send()
    balancer.await_counts(1, 2)
    leaving.close()
    balancer.await_counts(1, 1)
    assert staying.outcome() == 503 and len(replica.calls) == 1


@pytest.mark.parametrize("holds", [False, True])
def test_a_waiting_request_does_not_go_to_a_replica_that_began_to_drain(balancer, holds):
    (old,) = balancer.start(1, max_in_flight_per_replica=1)
    (first,), second = occupy(balancer, 1), balancer.send()
    balancer.await_counts(1, 1)
    balancer.serve(draining=[old], holds=holds)
    old.go.set()
    assert first.outcome() == 200
    if holds:
        balancer.await_counts(0, 1)
        balancer.serve(balancer.replica(), draining=[old])
    assert second.outcome() == (200 if holds else 503) and len(old.calls) == 1


# Changes


def test_a_draining_replica_finishes_its_requests_and_may_come_back(balancer):
    old, new = balancer.start()
    balancer.serve(old)
    (client,) = occupy(balancer, 1)
    balancer.serve(new, draining=[old])
    assert {balancer.who() for _ in range(4)} == {new.id} and balancer.in_flight(old) == [1]
    balancer.serve(old, draining=[new])
    assert balancer.who() == old.id
    old.go.set()
    assert client.outcome() == 200


def test_a_removed_replicas_requests_are_cut_off_and_counted_nowhere(balancer):
    old, new = balancer.start()
    scripts = {b"/stream": stream, b"/": echo_socket, b"/never": lambda call: call.await_hang_up()}
    old.script = lambda call: scripts[call.target](call)
    balancer.serve(old)
    reply, tunnel = balancer.send("/stream").head(), open_socket(balancer)
    waiting = balancer.send("/never", "POST")
    wait_until(lambda: len(old.calls) == 3, "the requests")
    balancer.serve(new)
    assert not any(balancer.plane.counts().in_flight.values())
    assert waiting.outcome() in (502, "cut")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        reply.read()
    with contextlib.suppress(ConnectionError):
        assert tunnel.socket.recv(1) == b""
    wait_until(lambda: old.hang_ups == 2, "the replica to see it")
    assert balancer.who() == new.id


def test_a_replica_may_move_to_another_port(balancer):
    old, new = balancer.start()
    for replica in (old, new):
        balancer.plane.set_replicas([Target(old.id, replica.port)], holds=False)
        assert {balancer.who() for _ in range(3)} == {replica.id}


@pytest.mark.parametrize("rounds", [8, pytest.param(300, marks=soak)])
def test_replacing_replicas_under_load_loses_nothing(balancer, rounds):
    (old,) = balancer.start(1)
    with balancer.load() as go_on:
        for number in range(rounds):
            new = balancer.replica()
            if number % 4 == 0:
                balancer.serve(draining=[old], holds=True)
            balancer.serve(new, draining=[old], holds=True)
            wait_until(lambda old=old: balancer.in_flight(old) == [0], "the drain", pause=0)
            old.die()
            balancer.serve(new, holds=True)
            assert new.id in go_on(10)
            old = new


def test_many_replicas_can_come_under_load(balancer):
    (first,) = balancer.start(1, policy="round_robin")
    (client,) = occupy(balancer, 1)
    with balancer.load() as go_on:
        more = [balancer.replica() for _ in range(40)]
        balancer.serve(*more, draining=[first])
        assert set(go_on(200)) >= {replica.id for replica in more} and balancer.in_flight(first) == [1]
    first.go.set()
    assert client.outcome() == 200


@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=soak)])
def test_settings_change_under_load_and_nothing_is_lost_or_counted_twice(balancer, rounds):
    replicas = balancer.start()
    before = balancer.plane.counts().requests
    with balancer.load(more=b"X-API-Key: one\r\nX-Session-Id: a\r\n") as go_on:
        for _ in range(rounds):
            for settings in (
                {"policy": "round_robin"},
                {"policy": "header_affinity", "key_digests": digests("one", "two")},
                {"max_in_flight_per_replica": 1},
                {"stream_timeout_seconds": 10**9, "hold_seconds": 10**9},
            ):
                balancer.configure(**settings)
                answers = go_on()
    assert (
        sum(len(one.calls) for one in replicas) == len(answers) == balancer.plane.counts().requests - before
    )


def test_what_began_before_a_change_of_settings_is_counted_and_steered_after_it(balancer):
    old, new = balancer.start(key_digests=digests("old"))
    balancer.serve(old)
    key = b"X-API-Key: old\r\n"
    idle = [balancer.client() for _ in range(2)]
    assert [client.send(more=key).outcome() for client in idle] == [200, 200]
    slow = balancer.send("/slow", "POST", key)
    balancer.await_counts(1)
    balancer.configure(key_digests=digests("new"), policy="round_robin")
    balancer.serve(new, draining=[old])
    assert balancer.in_flight(old) == [1]
    assert idle[0].send(more=key).outcome() == 401
    assert int(idle[1].send("/", "POST", b"X-API-Key: new\r\n").reply().body) == new.id
    balancer.serve(new)
    assert slow.outcome() in (502, "cut")


# TLS, keys, metrics and the log


def test_tls_and_a_certificate_that_is_renewed_in_place(balancer, tmp_path):
    path, trust = certificate(tmp_path, "first")
    (replica,) = balancer.start(1, tls_file=path)
    client = balancer.client(trust).send("/slow")
    balancer.await_counts(1)
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        balancer.ask()
    _, renewed = certificate(tmp_path, "second")
    balancer.configure(tls_file=path)
    assert balancer.who("/", "PUT", body=MEGABYTE, tls=renewed) == replica.id
    with pytest.raises(ssl.SSLCertVerificationError):
        balancer.ask(tls=trust)
    with pytest.raises(SkyiacError, match="is not a certificate with its key"):
        balancer.configure(tls_file=str(tmp_path / "certificate"))
    replica.go.set()
    assert client.outcome() == 200 and balancer.who(tls=renewed) == replica.id
    assert {call.values("x-forwarded-proto")[0] for call in replica.calls} == {b"https"}


def test_api_keys_guard_requests_and_metrics_and_are_stored_nowhere(balancer):
    (replica,) = balancer.start(1, key_digests=digests("s3cret-one", "s3cret, two"))
    before = balancer.plane.counts().requests
    digest = digests("s3cret-one")[0].encode()
    for target in ("/", "/-/metrics"):
        for wrong in (b"X: y", b"X-API-Key:", b"Authorization: s3cret-one", b"X-API-Key: " + digest):
            reply = balancer.ask(target, more=wrong + b"\r\n")
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    for right in (
        b"Authorization: bearer  s3cret, two",
        b"Authorization: Basic eA==\r\nX-API-Key: s3cret-one",
    ):
        assert balancer.who(more=right + b"\r\n") == replica.id
    key = b"Authorization: Bearer s3cret-one\r\n"
    assert balancer.metrics(key)["skyiac_requests_total"] == before + 2
    assert replica.calls[0].values("authorization") == [b"bearer  s3cret, two"]
    replica.script = lambda call: call.close()
    balancer.send("/?token=s3cret", "POST", key).outcome()
    balancer.send("/?token=s3cret", more=b"X-API-Key s3cret-one\r\n").outcome()
    wait_until(lambda: f"Replica {replica.id}: " in balancer.log(), "the error in the log")
    assert not [
        path for path in balancer.folder.iterdir() if path.is_file() and b"s3cret" in path.read_bytes()
    ]


def test_metrics(balancer):
    (replica,) = balancer.start(1)
    before = balancer.metrics()
    balancer.ask("/drop", "POST")
    balancer.ask()
    occupy(balancer, 2)
    balancer.serve(draining=[replica], holds=True)
    balancer.send()
    balancer.await_counts(2, 1)
    wait_until(lambda: balancer.metrics()[f'skyiac_replica_up{{replica="{replica.id}"}}'], "the probe")
    label = f'replica="{replica.id}"'
    expected = {
        "skyiac_requests_total": before["skyiac_requests_total"] + 5,
        "skyiac_requests_waiting": 1,
        f"skyiac_replica_in_flight{{{label}}}": 2,
        f"skyiac_replica_draining{{{label}}}": 1,
        f'skyiac_replica_replies_total{{{label},code="2xx"}}': 1,
    }
    found = balancer.metrics()
    assert {name: found[name] for name in expected} == expected
    assert found[f"skyiac_replica_failures_total{{{label}}}"] in (1, 2)  # HAProxy 3.0 counts it twice
    assert balancer.ask("/-/metrics?x").headers["Content-Type"].startswith("text/plain; version=0.0.4")
    balancer.serve()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"affinity_header": "X) }\n  http-request deny"}, "is not the name of a header"),
        ({"key_digests": ("plain key",)}, "SHA-256"),
        ({"policy": "fastest"}, "no policy named fastest"),
        ({"tls_file": "/nowhere/tls.pem"}, "Could not read /nowhere/tls.pem"),
    ],
)
def test_bad_settings_are_refused_and_the_old_ones_stay(balancer, settings, text):
    (replica,) = balancer.start(1)
    with pytest.raises(SkyiacError, match=text):
        balancer.configure(**settings)
    assert balancer.who() == replica.id
