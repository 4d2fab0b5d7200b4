import itertools
import os
import shutil
import stat
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skyiac.agent.ledger import Ledger
from skyiac.core.errors import AgentError, UnreachableError
from skyiac.remote import sync
from skyiac.remote.scan import scan
from tests.rig.waiting import wait_until

_numbers = itertools.count()


class Pair:
    """A folder here, and its place on the node."""

    def __init__(self, node, source):
        self.node, self.source = node, source
        self.name = f"target{next(_numbers)}"
        self.target = node.home() / self.name

    def sync(self, on_progress=lambda *_: None):
        listing = scan(self.source, os.environ, never=self.node.workspace.home)
        with self.node.new_session() as session:
            link, target = session.link(0), f"~/{self.name}"
            sync.begin(link, target)
            return sync.finish(link, listing, target, private=False, on_progress=on_progress)


@pytest.fixture
def pair(node, tmp_path):
    return Pair(node, tmp_path)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def tree(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return stat.S_IMODE(path.stat().st_mode), path.is_file() and (
            path.read_bytes(),
            path.stat().st_mtime_ns,
        )

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


def listed(root, home="/nowhere"):
    entries = scan(root, {**os.environ, "HOME": str(root.parent)}, never=root / home).entries
    return sorted(path for path, kind, *_ in entries if kind != "folder" and ".git/" not in path)


names = (
    st.binary(min_size=1, max_size=4)
    .map(os.fsdecode)
    .filter(lambda n: n.strip(".") and not {"/", "\0"} & set(n))
)
files = st.tuples(st.binary(max_size=20), st.sampled_from([0o644, 0o755, 0o400]))
folders = st.recursive(
    st.dictionaries(names | st.sampled_from("ab"), files | names, max_size=3),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner | files | names, max_size=3),
    max_leaves=6,
)


def build(folder, content):
    folder.mkdir(mode=0o750)
    for name, entry in content.items():
        if isinstance(entry, dict):
            build(folder / name, entry)
        elif isinstance(entry, str):
            (folder / name).symlink_to(f"missing-{entry}")
        else:
            (folder / name).write_bytes(entry[0])
            (folder / name).chmod(entry[1])


@settings(max_examples=15)
@given(folders, folders)
def test_whatever_was_there_the_node_ends_with_the_source(node, tmp_path_factory, first, second):
    pair = Pair(node, tmp_path_factory.mktemp("sync") / "source")
    for content in (first, second):
        shutil.rmtree(pair.source, ignore_errors=True)
        build(pair.source, content)
        pair.sync()
        assert tree(pair.source).items() <= tree(pair.target).items()


def test_only_what_changed_is_sent(pair):
    write(pair.source, {"a": "1", "touched": "2", "made-executable": "3", "empty": "", "big": "x" * 2**20})
    assert pair.sync().files_sent == 5
    assert pair.sync().files_sent == 0
    before = (pair.source / "a").stat()
    (pair.source / "a").write_text("9")
    os.utime(pair.source / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime(pair.source / "touched", (1, 1))
    (pair.source / "made-executable").chmod(0o755)
    result = pair.sync()
    assert (result.files_sent, result.saved) == (1, [])
    assert tree(pair.target) == tree(pair.source)


def test_nothing_is_deleted_and_edits_on_the_node_are_kept(pair):
    write(pair.source, {"edited": "v1", "chmodded": "v1", "removed here": "v1", "removed there": "v1"})
    pair.sync()
    write(pair.target, {"edited": "by hand", "out/model": "weights", "clash": "by a job"})
    (pair.target / "chmodded").chmod(0o700)
    (pair.target / "removed there").unlink()
    (pair.source / "removed here").unlink()
    write(pair.source, {"chmodded": "v2", "clash": "v2"})
    assert len(pair.sync().saved) == 2
    write(pair.target, {"edited": "by hand again"})
    pair.sync()
    assert {
        str(p.relative_to(pair.target)): p.read_text() for p in pair.target.rglob("*") if p.is_file()
    } == {
        "edited": "v1",
        "edited.skyiac-saved-1": "by hand",
        "edited.skyiac-saved-2": "by hand again",
        "chmodded": "v2",
        "clash": "v2",
        "clash.skyiac-saved-1": "by a job",
        "out/model": "weights",
        "removed here": "v1",
        "removed there": "v1",
    }


@pytest.mark.parametrize(
    "damage",
    [
        "echo > sub/file",
        "rm sub/file",
        "chmod 700 sub/file",
        "ln -sfn x link",
        "rmdir empty",
        "chmod 711 sub",
    ],
)
def test_any_change_on_the_node_alone_is_put_right(pair, damage):
    write(pair.source, {"sub/file": "1"})
    (pair.source / "link").symlink_to("sub")
    (pair.source / "empty").mkdir()
    pair.sync()
    subprocess.run(["sh", "-c", damage], cwd=pair.target, check=True)
    pair.sync()
    assert tree(pair.source).items() <= tree(pair.target).items()


def test_a_link_on_the_node_is_not_written_through(pair, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    write(elsewhere, {"file": "untouched"})
    write(pair.source, {"folder/file": "new", "file": "new"})
    pair.target.mkdir()
    (pair.target / "folder").symlink_to(elsewhere)
    (pair.target / "file").symlink_to(elsewhere / "file")
    assert len(pair.sync().saved) == 2
    assert (elsewhere / "file").read_text() == "untouched"


def take_back(pair):
    Ledger(str(pair.node.agent_folder())).take_back()


def test_taking_back_never_goes_through_a_link(pair, tmp_path_factory):
    datasets = tmp_path_factory.mktemp("datasets")
    write(datasets, {"train.csv": "same"})
    write(pair.source, {"data/train.csv": "same"})
    pair.sync()
    shutil.rmtree(pair.target / "data")
    (pair.target / "data").symlink_to(datasets)
    take_back(pair)
    assert (datasets / "train.csv").read_text() == "same"


def test_taking_back_restores_originals_and_keeps_edits_beside_them(pair):
    originals = {"config": "the user's", ".git/index": "staged work"}
    write(pair.target, originals)
    write(pair.source, {"config": "ours", ".git/index": "ours", "new/file": "ours"})
    pair.sync()
    write(pair.target, {"config": "a job's", "new/output": "a job's"})
    for _ in range(2):
        take_back(pair)
    left = {str(p.relative_to(pair.target)): p.read_text() for p in pair.target.rglob("*") if p.is_file()}
    assert left == {**originals, "config.skyiac-saved-2": "a job's", "new/output": "a job's"}


@pytest.mark.parametrize(
    ("name", "file"), [(".ssh", "authorized_keys"), ("", ".ssh"), ("", ".skyiac-node/x")]
)
def test_a_mount_that_would_lock_skyiac_out_is_refused_whole(pair, name, file):
    write(pair.source, {".a-first": "", file: ""})
    pair.name = name
    with pytest.raises(AgentError, match="lock skyiac out"):
        pair.sync()
    assert not (pair.node.home() / name / ".a-first").exists()


def test_a_sync_that_is_ended_midway_can_still_be_taken_back(new_nodes, tmp_path):
    pair = Pair(new_nodes(), tmp_path)
    write(pair.target, {"a": "the user's"})
    write(pair.source, {"a": "x" * 300_000, "b": "x" * 2**21})

    def end_the_gateway(done, total):
        if done > 2**20:
            wait_until((pair.target / "a.skyiac-saved-1").exists, "the first file")
            for gateway in pair.node.processes("gateway"):
                gateway.terminate()  # as `stop` and `down` do
            wait_until(lambda: not pair.node.processes("gateway"), "the gateway to end")

    with pytest.raises(UnreachableError):
        pair.sync(end_the_gateway)
    take_back(pair)
    assert {path.name: path.read_text()[:20] for path in pair.target.iterdir()} == {"a": "the user's"}


def test_a_file_is_not_sent_over_a_folder(pair):
    write(pair.source, {"file": ""})
    pair.source /= "file"
    pair.target.mkdir()
    with pytest.raises(AgentError, match="is a folder on the node"):
        pair.sync()


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_a_full_disk_is_named_and_leaves_no_half_file(pair):
    write(pair.source, {"big": "x" * 40 * 2**20})
    pair.target.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", pair.target], check=True)
    try:
        with pytest.raises(AgentError, match="No space left"):
            pair.sync()
        assert tree(pair.target) == {}
    finally:
        subprocess.run(["umount", pair.target], check=True)


def test_skyignore_replaces_gits_rules(tmp_path):
    rules = "\ufeff# comment\r\n*.log\r\n!keep.log\r\n./top\r\ndata/\r\n!\r\n"
    write(tmp_path, {".skyignore": rules, ".gitignore": "*.py", "sub/.skyignore": "!sub.log\nlocal"})
    write(tmp_path, dict.fromkeys(["a.py", "a.log", "keep.log", "top", "local", "data/keep.log"], ""))
    write(tmp_path, dict.fromkeys(["sub/top", "sub/sub.log", "sub/local", "sub/data"], ""))
    kept = ["a.py", "keep.log", "local", "sub/data", "sub/sub.log", "sub/top"]
    assert [path for path in listed(tmp_path) if "ignore" not in path] == kept


def test_gits_rules_are_gits_own(tmp_path, require):
    require("git")
    root = tmp_path / "repo"
    write(root, {".gitignore": "*.bin\n/scratch/\n", "inner/.gitignore": "*.tmp\n"})
    write(root, dict.fromkeys(["a.bin", "tracked.bin", "excluded", "global", "pkg/b.bin", "pkg/b.py"], ""))
    write(root, dict.fromkeys(["inner/c.tmp", "inner/c.bin", "scratch/try.py"], ""))
    write(tmp_path, {".config/git/ignore": "global\n"})
    for command in (["init", "-q"], ["init", "-q", "inner"], ["add", "-f", "tracked.bin"]):
        subprocess.run(["git", *command], cwd=root, check=True)
    write(root, {".git/info/exclude": "excluded\n"})
    assert listed(root) == [".gitignore", "inner/.gitignore", "inner/c.bin", "pkg/b.py", "tracked.bin"]
    assert listed(root / "pkg") == ["b.py"]
    assert listed(root / "scratch") == ["try.py"]
    write(root, {"only/ignored.bin": "", "pkg/excluded": ""})
    assert listed(root / "only") == []
    without_git = scan(root / "pkg", {"PATH": "/nonexistent"}, never=tmp_path / "home")
    assert [entry[0] for entry in without_git.entries] == ["", "b.py"]


def test_gitignore_counts_outside_a_repository_and_the_home_is_never_sent(tmp_path):
    write(tmp_path, {".gitignore": "*.bin", "a.bin": "", "a.py": "", ".skyiac/passphrase": ""})
    os.mkfifo(tmp_path / "pipe")
    assert listed(tmp_path, home=".skyiac") == [".gitignore", "a.py"]
    assert scan(tmp_path, {}, never=tmp_path / ".skyiac").skipped == ["pipe"]
