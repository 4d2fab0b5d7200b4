"""The load balancer: requests a second, memory under streams and uploads, and the time for a change."""

import asyncio
import contextlib
import os
import re
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import HEADING, bound, conclude, ratio
from skyiac.serve.balancer import haproxy_install
from skyiac.serve.balancer.plane import PLANES, Target
from tests.rig.balancers import Balancer, certificate, free_port
from tests.rig.user import CHECKOUT
from tests.rig.waiting import wait_until

ROUNDS, SECONDS, STREAMS = 31, 1, 2_000
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{ listen 127.0.0.1:{port}; location / {{ return 200 "{body}"; }} }}
}}
"""
HAPROXY = """
global
    nbthread 1
    maxconn 4096
defaults
    mode http
    timeout connect 10s
    timeout client 1m
    timeout server 1m
listen floor
    bind 127.0.0.1:{}
    balance leastconn
    server one 127.0.0.1:{}
    server two 127.0.0.1:{}
"""


async def bare_proxy(port, *replicas):
    import itertools

    from aiohttp import ClientSession, TCPConnector, web

    session, turns = ClientSession(connector=TCPConnector(limit=0)), itertools.cycle(replicas)

    async def handle(request):
        url, body = f"http://127.0.0.1:{next(turns)}{request.raw_path}", await request.read()
        async with session.request(request.method, url, headers=request.headers, data=body or None) as reply:
            return web.Response(status=reply.status, headers=reply.headers, body=await reply.read())

    loop = asyncio.get_running_loop()
    await (await loop.create_server(web.Server(handle, access_log=None), "127.0.0.1", port)).serve_forever()


async def token_replica(port):
    async def stream(reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            while not writer.is_closing():
                writer.write(b'14\r\ndata: {"text":"a"}\n\n\r\n')
                await asyncio.sleep(1)

    await (await asyncio.start_server(stream, "127.0.0.1", port, backlog=STREAMS)).serve_forever()


@contextlib.contextmanager
def running(command, port=None):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    # Linux may share the cores by session, and the balancer has one of its own.
    with subprocess.Popen(
        list(map(str, command)), cwd=CHECKOUT, stdout=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: not port or listens(), command[0])
            yield port
        finally:
            process.kill()


def in_python(function, *more):
    port = free_port()
    return running([sys.executable, "-m", "benchmarks.balancer", function.__name__, port, *more], port)


def nginx(folder):
    port = free_port()
    folder.mkdir()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, body=str(port).ljust(1024)))
    return running([find("nginx"), "-p", folder, "-c", "nginx.conf"], port)


def minimal_haproxy(folder, replicas):
    port = free_port()
    (folder / "floor.cfg").write_text(HAPROXY.format(port, *replicas))
    return running([haproxy_install.find(), "-db", "-f", folder / "floor.cfg"], port)


def find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")


def wrk(port, seconds):
    return ["wrk", "-t1", "-c64", f"-d{seconds}s", f"http://127.0.0.1:{port}/"]


def microseconds_each(port):
    said = subprocess.check_output(wrk(port, SECONDS), text=True, start_new_session=True)
    assert "Non-2xx" not in said and "Socket errors" not in said, said
    return 1e6 / float(re.search(r"Requests/sec:\s*(\S+)", said)[1])


def peak_megabytes(balancer):
    texts = [Path(f"/proc/{process.pid}/status").read_text() for process in balancer.processes()]
    return sum(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) / 1024


def serve(balancer, ports, **settings):
    balancer.configure(**settings)
    balancer.plane.set_replicas([Target(port, port) for port in ports], holds=False)


def bench_throughput(balancer, replicas, floor):
    serve(balancer, replicas)
    rounds = [(microseconds_each(balancer.port), microseconds_each(floor)) for _ in range(ROUNDS + 1)][1:]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    what = f"{balancer.name}: a request, at {1e6 / ours:,.0f} a second against {1e6 / theirs:,.0f}"
    ratio(what, ours, theirs, 1 / 0.8, "µs")


def bench_change(balancer, replicas):
    times = []
    with running(wrk(balancer.port, 60)):
        wait_until(lambda: any(balancer.plane.counts().in_flight.values()), "the load")
        for number in range(50):
            new, old = replicas[number % 2], replicas[1 - number % 2]
            start = time.perf_counter()
            balancer.plane.set_replicas([Target(new, new), Target(old, old, is_draining=True)], holds=False)
            assert balancer.who() == new
            times.append(time.perf_counter() - start)
    bound(f"{balancer.name}: a change of replicas under load", 1000 * max(times), 1000, "ms")


def bench_streams(balancer, folder, with_tls):
    tls_file, trust = certificate(folder, "bench") if with_tls else (None, None)
    with in_python(token_replica) as one, in_python(token_replica) as two:
        serve(balancer, (one, two), tls_file=tls_file)
        replies = [balancer.client(trust).send("/", "POST", body=b"x" * 1024).head() for _ in range(STREAMS)]
        for _ in range(10):
            assert all(reply.read(20).startswith(b"data:") for reply in replies)
        balancer.await_counts(STREAMS)
        what = f"{balancer.name}: {STREAMS:,} open streams{' over TLS' * with_tls}"
        bound(what, peak_megabytes(balancer), 200, "MB")


def bench_upload(balancer):
    (replica,), peaks = balancer.start(1), []
    for megabytes in (100, 1024):
        client = balancer.send("/", "PUT", b"Content-Length: %d\r\n" % (megabytes * 2**20))
        for _ in range(megabytes):
            client.socket.sendall(bytes(2**20))
        assert int(client.reply().body) == replica.id
        peaks.append(peak_megabytes(balancer))
    ratio(f"{balancer.name}: memory for an upload of 1,024 MB against 100 MB", peaks[1], peaks[0], 1.1, "MB")


def bench_balancer():
    if not (find("wrk") and find("nginx") and haproxy_install.find()):
        return print("\nThe load balancer is not measured: it needs wrk, nginx and haproxy.")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * STREAMS), most))
    with contextlib.ExitStack() as made:
        folder = Path(made.enter_context(tempfile.TemporaryDirectory()))
        replicas = [made.enter_context(nginx(folder / name)) for name in ("one", "two")]
        floors = in_python(bare_proxy, *replicas), minimal_haproxy(folder, replicas)

        def new(name):
            return contextlib.closing(Balancer(name, Path(tempfile.mkdtemp(dir=folder))))

        for name, floor in zip(PLANES, floors, strict=True):
            with new(name) as balancer, floor as port:
                bench_throughput(balancer, replicas, port)
                bench_change(balancer, replicas)
            for with_tls in (False, True):
                with new(name) as balancer:
                    bench_streams(balancer, folder, with_tls)
            with new(name) as balancer:
                bench_upload(balancer)
    return None


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvloop

        uvloop.run(globals()[sys.argv[1]](*map(int, sys.argv[2:])))
    print(HEADING)
    bench_balancer()
    conclude()
