"""The release route, against a local server. A closed port stands for a network that is down."""

import functools
import hashlib
import http.server
import importlib.metadata
import io
import os
import shutil
import socket
import subprocess
import tarfile
import threading

import pytest

from skyiac.core.errors import InputError, InstallError
from skyiac.core.events import Transfer
from skyiac.core.workspace import Workspace
from skyiac.engine import release
from skyiac.engine.install import find_engine

VERSION = importlib.metadata.version("pulumi")
PROGRAM = b"#!/bin/sh\necho from the release\n"


class Releases:
    def __init__(self, root):
        self.archive = root / f"v{VERSION}" / release.archive_name(VERSION)
        self.checksums = self.archive.with_name(f"pulumi-{VERSION}-checksums.txt")
        self.archive.parent.mkdir(parents=True)
        self.publish(["pulumi/pulumi", "pulumi/pulumi-language-python", "../../pulumi-escapes"])
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def publish(self, names):
        with tarfile.open(self.archive, "w:gz") as archive:
            for name in names:
                member = tarfile.TarInfo(name)
                member.size = len(PROGRAM)
                archive.addfile(member, io.BytesIO(PROGRAM))
        digest = hashlib.sha256(self.archive.read_bytes()).hexdigest()
        self.checksums.write_text(f"{'0' * 64}  another.zip\n{digest}  {self.archive.name}\n")


@pytest.fixture
def releases(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = Releases(tmp_path / "served")
    threading.Thread(target=served.server.serve_forever, args=(0.01,)).start()
    yield served
    served.server.shutdown()
    served.server.server_close()


@pytest.fixture
def install(tmp_path, releases):
    def install(events=None, **environ):
        base = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin"), "SKYIAC_PULUMI_SOURCE": "release"}
        workspace = Workspace.open(tmp_path, {**base, "SKYIAC_PULUMI_RELEASE_URL": releases.url, **environ})
        return find_engine(workspace, ([] if events is None else events).append)

    return install


@pytest.fixture
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


def test_the_release_is_installed_once_with_progress(install, releases, tmp_path):
    events = []
    engine = install(events)
    assert subprocess.check_output([engine]) == b"from the release\n"
    last = [event for event in events if isinstance(event, Transfer)][-1]
    assert last.done == last.total == releases.archive.stat().st_size
    assert [path.parent for path in tmp_path.rglob("pulumi-escapes")] == [engine.parent]
    releases.archive.unlink()
    assert install(SKYIAC_OFFLINE="1") == engine


def test_pulumi_on_path_comes_first(install, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(install(), tmp_path / "bin")
    assert install() == tmp_path / "bin" / "pulumi"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda served: served.archive.write_bytes(b"tampered"), "does not match its checksum"),
        (lambda served: served.checksums.write_text("<html>"), "lists no checksum"),
        (lambda served: served.archive.unlink(), "File not found"),
        (lambda served: served.publish(["pulumi/pulumi"]), "has no pulumi-language-python"),
    ],
)
def test_a_bad_release_installs_nothing(install, releases, tmp_path, damage, message):
    damage(releases)
    with pytest.raises(InstallError, match=message):
        install()
    assert list((tmp_path / ".skyiac/tools").iterdir()) == []


def test_settings_that_forbid_or_misname_a_source(install):
    with pytest.raises(InstallError, match="SKYIAC_OFFLINE"):
        install(SKYIAC_OFFLINE="1")
    with pytest.raises(InputError, match="is `pip`"):
        install(SKYIAC_PULUMI_SOURCE="pip")


@pytest.mark.parametrize("installer", ["py-rattler", pytest.param("micromamba", marks=pytest.mark.soak)])
def test_conda_forge_takes_over_when_the_release_cannot_be_had(
    install, closed_port, tmp_path, require, installer
):
    if installer == "micromamba":
        require(installer)
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / installer).symlink_to(shutil.which(installer))
    network = {
        k: v for k, v in os.environ.items() if k.upper().endswith(("_PROXY", "_CERT_FILE", "_CA_BUNDLE"))
    }
    events = []
    engine = install(events, **network, SKYIAC_PULUMI_SOURCE="", SKYIAC_PULUMI_RELEASE_URL=closed_port)
    assert "Connection refused. Trying conda-forge." in events[0].text
    version = subprocess.check_output(
        [engine, "version"], env={"PULUMI_SKIP_UPDATE_CHECK": "true", "HOME": tmp_path}
    )
    assert version.lstrip(b"v").startswith(b"3.")
    assert [path.name for path in engine.parent.parent.iterdir()] == ["pulumi"]
