"""Azurite for Azure Blob Storage, gcp-storage-emulator for GCS, and a server whose replies a test writes."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import http.server
import json
import socket
import subprocess
import sys
import threading
import urllib.parse

from tests.rig.storage.programs import emulator
from tests.rig.storage.seaweed import free_ports
from tests.rig.waiting import wait_until

ACCOUNT, KEY = "team", base64.b64encode(b"a key for tests").decode()
# The emulator leaves an object's name unquoted in its link, which GCS does not.
_GCS = """
import urllib.parse
from gcp_storage_emulator.__main__ import main
from gcp_storage_emulator.handlers import objects

def with_quoted_link(base, bucket, name, *rest, make=objects._make_object_resource, **more):
    link = f"{base}/download/storage/v1/b/{bucket}/o/{urllib.parse.quote(name, safe='')}?alt=media"
    return {**make(base, bucket, name, *rest, **more), "mediaLink": link}

objects._make_object_resource = with_quoted_link
main()
"""


@contextlib.contextmanager
def serving(command, port, folder):
    def listens():
        assert server.poll() is None, (folder / "server.log").read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with open(folder / "server.log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(listens, command[0], seconds=180)
        yield
    finally:
        server.kill()
        server.wait()


def _ask(port, method, target, body=None, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, target, body, headers or {})
        reply = connection.getresponse()
        content = reply.read()
        assert reply.status < 300, content
        return content


def _signed(text):
    return base64.b64encode(hmac.digest(base64.b64decode(KEY), text.encode(), "sha256")).decode()


class Azurite:
    """It checks keys and shared access signatures."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/{{account}}"

    def create(self, name, is_public=False):
        headers = {"x-ms-blob-public-access": "container"} if is_public else {}
        headers |= {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2020-10-02"}
        text = "PUT" + "\n" * 12 + "".join(f"{key}:{value}\n" for key, value in headers.items())
        signature = _signed(f"{text}/{ACCOUNT}/{ACCOUNT}/{name}\nrestype:container")
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
        _ask(self.port, "PUT", f"/{ACCOUNT}/{name}?restype=container", headers=headers)

    def sas(self, name, permissions):
        fields = {"sp": permissions, "se": "2099-01-01T00:00:00Z", "sv": "2018-11-09", "sr": "c"}
        lines = (permissions, "", fields["se"], f"/blob/{ACCOUNT}/{name}", "", "", "", fields["sv"], "c")
        return urllib.parse.urlencode({**fields, "sig": _signed("\n".join(lines) + "\n" * 6)})


@contextlib.contextmanager
def azurite(folder):
    (port,) = free_ports(1)
    command = ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}", emulator("azurite") / "azurite-blob"]
    command += [
        "--disableTelemetry",
        "--skipApiVersionCheck",
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        str(port),
    ]
    with serving(command, port, folder):
        yield Azurite(port)


class FakeGcs:
    """It lets anyone do anything."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def create(self, name):
        _ask(
            self.port,
            "POST",
            "/storage/v1/b",
            json.dumps({"name": name}),
            {"Content-Type": "application/json"},
        )


@contextlib.contextmanager
def fake_gcs(folder):
    (port,) = free_ports(1)
    command = ["env", f"PYTHONPATH={emulator('gcp-storage-emulator').parent}", sys.executable]
    command += ["-c", _GCS, "start", "--in-memory", "--host=127.0.0.1", f"--port={port}"]
    with serving(command, port, folder):
        yield FakeGcs(port)


@contextlib.contextmanager
def answering(answer):
    """Gives a URL. `answer(request)` returns the status, the body and perhaps headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *more = answer(self)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {
                "Content-Length": len(data),
                "Content-Type": "application/json",
                **dict(*more),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            with contextlib.suppress(ConnectionError):  # a client may need only the status
                self.wfile.write(data * (self.command != "HEAD"))

        do_POST = do_PUT = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def service_account(token_url):
    from tests.rig.oci.credentials import pem

    who = {"client_email": "nodes@project.iam.gserviceaccount.com", "project_id": "project"}
    return json.dumps({"type": "service_account", "private_key": pem(), "token_uri": token_url, **who})
