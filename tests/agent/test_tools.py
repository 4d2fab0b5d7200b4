"""Real installs, over real SSH, on a node with a throw-away root and no way out but a mirror."""

import contextlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skyiac.agent import tools
from skyiac.remote import bundle
from tests.conftest import skip_or_fail
from tests.rig import mirror
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.xdist_group("tools")

_BARE_IMAGE = """
set -e
mkdir /run/upper /run/work /run/root
mount -t overlay overlay -o lowerdir=/,upperdir=/run/upper,workdir=/run/work /run/root
for name in proc dev home; do mount --rbind /$name /run/root/$name; done
mkdir -p /run/root/run/rig /run/root/run/sshd
mount --bind /run/rig /run/root/run/rig
mount -t tmpfs tmpfs /run/root/usr/local/bin
for name in passwd group hosts sudoers; do cp /etc/$name /run/root/etc/$name; done
# Only for speed: no hooks for this machine's other programs, and let apt keep its cache.
: >/run/root/var/lib/dpkg/triggers/File
rm -f /run/root/etc/apt/apt.conf.d/*packagekit /run/root/etc/apt/apt.conf.d/*appstream
rm -f /run/root/etc/apt/apt.conf.d/docker-clean
chroot /run/root apt-get remove -qy git python3-pip 'python3*-venv' python-is-python3 >/dev/null
"""
_UBUNTU_BASHRC = "case $- in *i*) ;; *) return ;; esac\n"
_WITH_AGENT = "import os, sys; sys.path.insert(0, '/home/agent.pyz'); from skyiac.agent import shell, tools; "
_JOB = "os.execvp('bash', shell.prepare(sys.argv[1], sys.argv[2], {}, os.getcwd()))"
_HOLD = (
    "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, 2); print(flush=True); sys.stdin.read()"
)
_IDIOM = """
conda activate work
if [ $? -ne 0 ]; then
    conda create -q -n work python=3.10 -y
    conda activate work
fi
"""


class Node:
    def __init__(self, host, settings):
        self.host = host
        host.as_root("sh", "-c", _BARE_IMAGE)
        host.stop_sshd()
        sshd = ("/usr/sbin/sshd", "-f", "/run/rig/sshd_config", "-E", "/run/rig/sshd.log")
        host.as_root("chroot", "/run/root", *sshd)
        known = host.folder / "known_hosts"
        known.write_text(f"{host.address} {host.host_key}\n")
        self._ssh = ["ssh", "-F", "none", "-i", host.network.key, "-o", f"UserKnownHostsFile={known}"]
        wait_until(lambda: self.run("true").returncode == 0, "sshd")
        for path, text in settings.items():
            self.ok(f"sudo install -D -m 644 /dev/stdin {path}", text)
        (host.home.parent / "agent.pyz").write_bytes(bundle.content())
        self.reset()

    def reset(self):
        self.ok("find ~ -mindepth 1 -maxdepth 1 ! -name .ssh -exec rm -rf {} +")
        self.host.write(".bashrc", _UBUNTU_BASHRC)
        self.host.write(".profile", ". ~/.bashrc\n")
        self.provide()

    def provide(self):
        self.ok(shlex.join(["python3", "-c", _WITH_AGENT + "tools.provide(os.getcwd())"]))

    def start(self, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([*self._ssh, f"tester@{self.host.address}", command], text=True, **pipes)

    def run(self, command, text=""):
        process = self.start(command)
        out, err = process.communicate(text)
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def ok(self, command, text=""):
        done = self.run(command, text)
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stderr, end="")
        return done.stdout

    def job(self, script):
        """The lines of its log."""
        launcher = shlex.join(["python3", "-c", _WITH_AGENT + _JOB])
        log = self.ok(f"{launcher} $(mktemp -d) {shlex.quote(script)} 2>/dev/null")
        print(log)
        return log.splitlines()

    def without_git(self):
        self.ok("[ ! -e /usr/bin/git ] || sudo apt-get remove -qy git; rm -rf ~/.skyiac-tools/installed/git")

    @contextlib.contextmanager
    def holding(self, lock):
        with self.start(shlex.join(["sudo", "python3", "-c", _HOLD, lock])) as holder:
            holder.stdout.readline()
            yield


@pytest.fixture(scope="module")
def node(new_module_hosts, require):
    require("apt-get", "sudo", "chroot")
    if "overlay" not in Path("/proc/filesystems").read_text():
        skip_or_fail("the kernel has no overlay file system")
    (host,) = new_module_hosts(1)
    with mirror.serve(f"{host.network.subnet}.1") as settings:
        yield Node(host, settings)


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"{text!r} is not in {seen!r}"
        seen += line
    return seen


def shell(home, script, programs=()):
    """On this machine, with only the named programs on PATH. Nothing here may reach an install."""
    folder = home / "image"
    folder.mkdir(exist_ok=True)
    for name, body in dict(programs).items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (home / tools.FOLDER / "install.py").write_text("raise SystemExit('no network')")
    command = [shutil.which("bash"), "--norc", "-euc", f". ~/.bashrc\n{script}"]
    env = {"HOME": str(home), "PATH": str(folder)}
    return subprocess.run(command, env=env, cwd=home, input="", capture_output=True, text=True)


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "it's a home"
    home.mkdir()
    tools.provide(str(home))
    return home


def test_providing_again_changes_nothing_and_keeps_the_users_files(tmp_path):
    (tmp_path / "dotfile").write_bytes(b"# \xff mine")
    (tmp_path / "dotfile").chmod(0o640)
    (tmp_path / ".bashrc").symlink_to("dotfile")
    (tmp_path / ".bash_profile").write_text(". ~/.bashrc\n")

    def files():
        return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in tmp_path.rglob("*")}

    tools.provide(str(tmp_path))
    first = files()
    tools.provide(str(tmp_path))
    assert files() == first
    assert (tmp_path / ".bashrc").is_symlink()
    assert (tmp_path / "dotfile").read_bytes().split(b"\n")[1:] == [b"# \xff mine"]
    assert (tmp_path / "dotfile").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / ".bash_profile").read_text() == ". ~/.bashrc\n"


@pytest.mark.parametrize("name", ["python", "pip", "pip3", "uv", "git"])
def test_the_images_own_command_wins_even_over_a_remembered_shim(home, name):
    script = f"{name} 'a b'; ~/{tools.FOLDER}/bin/{name} 'a b'"
    assert shell(home, script, {name: 'echo "image $1"'}).stdout == "image a b\n" * 2


def test_an_image_with_pip3_gets_python_and_pip_that_match_it(home):
    programs = {"python3": "echo python3", "pip3": "echo pip3 $PIP_BREAK_SYSTEM_PACKAGES"}
    assert shell(home, "python; pip", programs).stdout == "python3\npip3 1\n"


def test_an_images_conda_that_is_only_on_path_becomes_a_function(home):
    (home / "etc/profile.d").mkdir(parents=True)
    (home / "etc/profile.d/conda.sh").write_text('conda() { echo "function $*"; }')
    assert shell(home, "conda activate x", {"conda": 'echo "$HOME"'}).stdout == "function activate x\n"


def test_python_needs_no_install_and_reading_bashrc_again_keeps_the_path(home):
    script = 'PATH=/env:$PATH; old=$PATH; . ~/.bashrc; [ "$old" = "$PATH" ]; python -V'
    assert shell(home, script).stdout == f"Python {sys.version.split()[0]}\n"


def test_python_is_given_no_path_that_it_would_complain_of(home):
    (file,) = home.glob(f"{tools.FOLDER}/python/lib/*/site-packages/*.pth")
    assert [(file.parent / line).is_dir() for line in file.read_text().splitlines()] == [True, True]


def test_source_activate_prefers_the_working_folder(home):
    (home / "activate").write_text("echo mine")
    assert shell(home, "source activate").stdout == "mine\n"


@pytest.mark.parametrize("command", ["pip", "python -m pip", "uv", "conda activate x", "git"])
def test_a_failed_install_fails_the_command(home, command):
    done = shell(home, f"{command}; echo went on")
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "no network\n")


def test_pip_installs_once_and_for_the_python_that_scripts_get(node):
    node.reset()
    callers = [
        node.start(command) for command in ("pip --version", "pip3 --version", "python -m pip --version")
    ]
    outputs, progress = zip(*(caller.communicate() for caller in callers), strict=True)
    print(*progress)
    assert [caller.returncode for caller in callers] == [0, 0, 0]
    assert len(set(outputs)) == 1 and outputs[0].startswith("pip ") and outputs[0].count("\n") == 1
    assert "".join(progress).count("installing pip, which") == 1

    node.job("""set -euo pipefail
        python3 -c pass
        pip install -q cowsay
        python -c 'import cowsay'; python3 -c 'import cowsay'; sh -c 'cowsay --version'
    """)


@pytest.mark.soak
def test_uv_installs_for_that_python_or_for_its_own_environment(node):
    node.reset()
    assert node.ok("uv pip install -q --system -r -", "iniconfig") == ""
    log = node.job("""set -euo pipefail
        python -c 'import iniconfig'
        uv venv -q; uv pip install -q mdurl; .venv/bin/python -c 'import mdurl'
        python -c 'import mdurl' 2>/dev/null || echo apart""")
    assert log[-1] == "apart"


def test_a_lock_that_is_never_released_is_named_and_one_that_is_is_waited_for(node):
    node.without_git()
    with node.holding("/var/lib/apt/lists/lock"):
        done = node.run("SKYIAC_PACKAGE_LOCK_SECONDS=0 git --version")
    assert (done.returncode, done.stdout) == (1, "")
    assert "could not install git" in done.stderr
    assert "/var/lib/apt/lists/lock" in done.stderr.splitlines()[-1]

    with node.holding("/var/lib/dpkg/lock-frontend"):
        git = node.start("git hash-object --stdin")
        assert "waiting up to" in read_until(git.stderr, "/var/lib/dpkg/lock-frontend")
    out, err = git.communicate("x")
    print(err)
    assert (git.returncode, out) == (0, "c1b0730e0133447badcfd47fd144e254807b06e1\n")


@pytest.mark.soak
def test_conda_as_tasks_use_it(node):
    node.reset()
    log = node.job(_IDIOM + "pip install -q cowsay; python -V")
    assert log[-1].startswith("Python 3.10.")
    check = "python -c 'import cowsay, sys; print(sys.prefix)'"
    ways = [
        "conda activate work",
        "source activate work",
        "source $(conda info --base)/etc/profile.d/conda.sh; conda activate work",
        'eval "$(conda shell.bash hook)"; conda activate work',
        "conda activate; conda activate work; conda deactivate; conda activate work; source ~/.bashrc",
    ]
    prefix = "/home/tester/.skyiac-tools/conda/envs/work"
    for way in ways:
        script = f"set -euo pipefail; {way}; {check}"
        child = f"bash -c {shlex.quote(script)}"
        assert node.job(f"{child}\n{script}\n{child}") == [prefix] * 3, way
        assert node.ok(script) == f"{prefix}\n", way
    assert node.ok(f"sh -c {shlex.quote('conda run -n work ' + check)}").strip() == prefix
    assert (
        node.job(f"{_IDIOM}uv pip install -q --system mdurl; python -c 'import mdurl' && {check}")[-1]
        == prefix
    )
    assert node.run("set -e; conda activate absent; echo went on").stdout == ""

    node.job("conda install -qy six && conda init bash")
    node.provide()
    assert node.job("command -v python; conda activate work; " + check) == [
        "/home/tester/.skyiac-tools/python/bin/python",
        prefix,
    ]


@pytest.mark.soak
def test_a_killed_install_is_redone(node):
    node.reset()
    with node.start("echo $$; conda --version") as first:
        group = first.stdout.readline().strip()
        wait_until((node.host.home / tools.FOLDER / "conda/lib").exists, "conda's first files", 200)
        node.ok(f"kill -9 -- -{group}")
    assert not (node.host.home / tools.FOLDER / "installed/conda").exists()
    assert node.ok("conda --version").startswith("conda ")


@pytest.mark.soak
def test_an_install_that_cannot_download_says_so_and_is_tried_again(node):
    node.reset()
    done = node.run("PIP_NO_INDEX=1 uv --version")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1] == "skyiac: could not install uv: pip exited with 1"
    assert node.ok("PIP_TARGET=/nowhere PIP_REQUIRE_VIRTUALENV=1 uv --version").startswith("uv ")


@pytest.mark.soak
def test_packages_survive_upgrades_of_pip_and_a_pip_from_apt(node):
    node.reset()
    node.job("set -e; pip install -q cowsay uv; pip3 install -q --force-reinstall pip")
    node.provide()
    node.job("set -e; uv pip install -q --system mdurl; python -c 'import mdurl'")
    node.ok("sudo apt-get install -qy --no-install-recommends python3-pip")
    try:
        node.job("set -e; python -c 'import cowsay'; pip show -q cowsay")
        node.reset()  # now an image that has an externally managed pip
        assert node.job("set -e; pip install -q cowsay; python -m cowsay -t x; cowsay -t x; type -P pip")[
            -1
        ] == ("/usr/bin/pip")
    finally:
        node.ok("sudo apt-get remove -qy python3-pip")


@pytest.mark.soak
def test_a_killed_dpkg_is_repaired(node):
    node.without_git()
    node.ok("sudo touch /var/lib/dpkg/updates/0000")  # the journal that it leaves
    assert "dpkg was interrupted" in node.run("sudo apt-get install -qy git").stderr
    assert node.ok("git --version").startswith("git version")


@pytest.mark.soak
def test_the_lock_of_dnf_is_named(node):
    """Debian's build of dnf, with a repository that is empty."""
    node.without_git()
    node.ok("sudo apt-get install -qy --no-install-recommends dnf && sudo mv /usr/bin/apt-get /")
    try:
        repository = "[empty]\nbaseurl=file:///srv\ngpgcheck=0\n"
        node.ok("sudo install -D /dev/stdin /etc/yum.repos.d/empty.repo", repository)
        node.ok("sudo install -D /dev/stdin /var/cache/dnf/metadata_lock.pid", "1")
        done = node.run("SKYIAC_PACKAGE_LOCK_SECONDS=3 git --version")
    finally:
        node.ok("sudo mv /apt-get /usr/bin")
    assert done.returncode == 1
    assert "metadata already locked by 1" in done.stderr.splitlines()[-1], done.stderr
