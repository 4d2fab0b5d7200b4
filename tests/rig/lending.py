"""Giving a host in its own namespaces some of this machine: a server on loopback, or a folder."""

import contextlib
import select
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from tests.rig.machines.outside import listen_inside

_UNCOVER = """set -e
mkdir /run/kept && mount --rbind "$1" /run/kept && mount -t tmpfs -o mode=755 tmpfs "$0"
mkdir -p "$1" && mount --rbind /run/kept "$1" && umount -l /run/kept && rmdir /run/kept
"""


@contextlib.contextmanager
def lent_server(host, url):
    """At the same URL, until the host's next boot."""
    address = "127.0.0.1", urlsplit(url).port
    with ThreadPoolExecutor(1) as once:  # the thread stays in the namespace, so it is thrown away
        listener = once.submit(listen_inside, host.pid, address).result()
    threading.Thread(target=_accept, args=(listener, address), daemon=True).start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)


def lend_folder(host, folder):
    """In the host's own mounts, a private folder above it is replaced by one that has nothing else."""
    for above in reversed(Path(folder).resolve().parents):
        if not above.stat().st_mode & stat.S_IXOTH:
            return host.as_root("sh", "-c", _UNCOVER, above, Path(folder).resolve())
    return None


def _accept(listener, address):
    with listener, contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_relay, args=(listener.accept()[0], address), daemon=True).start()


def _relay(near, address):
    with near, contextlib.suppress(OSError), socket.create_connection(address) as far:
        while ready := select.select([near, far], [], [], 120)[0]:
            if not (data := ready[0].recv(2**16)):
                return
            (far if ready[0] is near else near).sendall(data)
