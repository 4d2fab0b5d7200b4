import os
import subprocess
import sys

import pytest

from skyiac.clouds.local import _has_mount_namespaces
from skyiac.core.errors import InputError
from skyiac.task.model import Mount

pytestmark = pytest.mark.skipif(not _has_mount_namespaces(), reason="this machine has no mount namespaces")


def test_absolute_mounts_are_seen_by_jobs_and_by_nobody_else(new_nodes, tmp_path):
    nodes = new_nodes()
    source, outside = tmp_path / "source", tmp_path / "outside"
    for folder in (source, outside / "existing"):
        folder.mkdir(parents=True)
    (source / "file").write_text("mounted ")
    (outside / "neighbour").write_text("real ")
    targets = ["/skyiac-test/deep", f"{outside}/existing", f"{outside}/new"]
    mounts = (*(Mount(source, target) for target in targets), Mount(source / "file", f"{outside}/single"))
    read = f"cat {' '.join(f'{target}/file' for target in targets)} {outside}/single {outside}/neighbour"
    write = f"echo kept > /skyiac-test/deep/out; echo too > {outside}/beside"
    assert nodes.output(f"{read}; {write}", file_mounts=mounts) == b"mounted " * 4 + b"real "
    assert nodes.output(f"cat /skyiac-test/deep/out {outside}/beside") == b"kept\ntoo\n"
    assert not os.path.lexists("/skyiac-test")
    assert sorted(path.name for path in outside.rglob("*")) == ["existing", "neighbour"]
    # No way from the node's folder into the real files, which a job's `rm -r ~` would follow.
    assert nodes.output("find ~ -name neighbour -size +0") == b""
    (outside / "neighbour").unlink()
    assert nodes.output(f"ls {outside}") == b"beside\nexisting\nnew\nsingle\n"


def test_a_mount_may_not_hide_the_node(node, tmp_path):
    with pytest.raises(InputError, match="would hide"):
        node.submit("true", file_mounts=(Mount(tmp_path, str(node.workspace.home)),))


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run without privileges")
def test_it_works_without_privileges(tmp_path):
    (tmp_path / "mounts/skyiac-test").mkdir(parents=True)
    (tmp_path / "mounts/skyiac-test/file").write_text("mounted")
    (tmp_path / "private-mounts.json").write_text('["/skyiac-test"]')
    script = (
        "from skyiac.agent.mount_namespace import enter_if_needed; enter_if_needed(); "
        "print(open('/skyiac-test/file').read())"
    )
    without_admin = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    done = subprocess.run([*without_admin, sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"mounted\n", done.stderr
