"""Python, conda-forge and apt packages for nodes that have no route out.

It passes requests on to where this machine's own pip, conda and apt would send them, and nowhere else.
apt reaches it as a proxy, so a node must have this machine's sources, and those must be plain HTTP.
"""

import ast
import contextlib
import html
import re
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from skyiac.agent.tools_install import channel_alias

_PIP_DEFAULT = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"
_CHANNEL = "import rattler; print(rattler.Channel('conda-forge').base_url)"
# conda asks for dozens of packages at once, and a resolver may drop some of so many look-ups.
_OPENING = threading.Semaphore(4)


@contextlib.contextmanager
def serve(address):
    """Yields {path on the node: content}. The files must be readable by all; their folders may not exist."""
    with ThreadingHTTPServer((address, 0), _Handler) as server:
        server.index, server.channel, server.apt_sources = _index(), _channel(), _apt_sources()
        server.file_origins = []
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        url = f"http://{address}:{server.server_port}"
        try:
            yield {
                "/etc/pip.conf": f"[global]\nindex-url = {url}/simple\ntrusted-host = {address}\n",
                # pip reads this one too, and a node inherits whatever this machine has in it.
                "/etc/xdg/pip/pip.conf": "",
                "/etc/uv/uv.toml": f'index-url = "{url}/simple"\npython-downloads = "never"\n',
                "/etc/conda/condarc": f"channel_alias: {url}/conda\n",
                "/etc/apt/apt.conf.d/99zz-mirror": f'Acquire::http::Proxy "{url}";\n',
            }
        finally:
            server.shutdown()
            thread.join()


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _index():
    lines = _output(sys.executable, "-m", "pip", "config", "list").splitlines()
    settings = dict(line.split("=", 1) for line in lines)
    for section in (":env:", "install", "global"):
        if value := settings.get(f"{section}.index-url"):
            return ast.literal_eval(value).rstrip("/")
    return _output(sys.executable, "-c", _PIP_DEFAULT)


def _channel():
    alias = channel_alias()
    return f"{alias}conda-forge" if alias else _output(sys.executable, "-c", _CHANNEL).rstrip("/")


def _apt_sources():
    if not shutil.which("apt-get"):
        return ()
    return tuple(_output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not (url := self._upstream()):
            self.send_error(404)
            return
        headers = {name: self.headers[name] for name in ("If-Modified-Since",) if name in self.headers}
        request = urllib.request.Request(url, headers=headers, method=self.command)
        try:
            with _OPENING:
                answer = urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as error:
            answer = error
        except OSError as error:
            self.send_error(502, explain=str(error))
            return
        with answer, contextlib.suppress(ConnectionError):
            self.send_response(answer.status)
            is_page = self.path.startswith("/simple/")
            for name in ("Content-Type", "Last-Modified", *(() if is_page else ("Content-Length",))):
                if name in answer.headers:
                    self.send_header(name, answer.headers[name])
            self.end_headers()
            if is_page:
                self.wfile.write(self._relink(answer.read().decode(), answer.url).encode())
            else:
                shutil.copyfileobj(answer, self.wfile)

    do_HEAD = do_GET

    def _upstream(self):
        server = self.server
        if ".." in urllib.parse.unquote(self.path).split("/"):
            return None
        if self.path.startswith(server.apt_sources):
            return self.path
        routes = {"/simple": server.index, "/conda/conda-forge": server.channel}
        routes.update((f"/files/{number}", origin) for number, origin in enumerate(server.file_origins))
        for prefix, base in routes.items():
            if self.path.startswith(f"{prefix}/"):
                return base + self.path.removeprefix(prefix)
        return None

    def _relink(self, page, page_url):
        origins = self.server.file_origins

        def local(link):
            url = urllib.parse.urljoin(page_url, html.unescape(link[1]))
            origin = "/".join(url.split("/", 3)[:3])
            if origin not in origins:
                origins.append(origin)
            return f'href="/files/{origins.index(origin)}{html.escape(url.removeprefix(origin))}"'

        return re.sub(r'href="([^"]*)"', local, page)

    def log_message(self, *_):
        pass
