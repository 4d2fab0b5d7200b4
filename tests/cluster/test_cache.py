import pytest

from skyiac.cluster.cache import Cache
from skyiac.core.errors import BusyError
from skyiac.core.model import Cluster, ClusterSpec, Node, Route

ROUTE = Route("gpu", 22, "me", ("ssh-ed25519 AAAA",), ("~/key",), True, None, Route("gate", 2222, "hop"))
CLUSTER = Cluster(
    "c", "id", ClusterSpec("ssh", "lab"), "UP", "me", 1.5, (Node(0, ROUTE, "::1", "running"),), "KEY"
)


def test_a_cluster_comes_back_whole_from_files_that_only_the_user_can_read(workspace):
    cache = Cache(workspace)
    cache.put(CLUSTER)
    assert (cache.names(), cache.get("c")) == (["c"], CLUSTER)
    assert not [path for path in workspace.home.rglob("*") if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"version": 2}', '{"version": 1}'])
def test_a_damaged_entry_is_a_miss(workspace, content):
    cache = Cache(workspace)
    cache.put(CLUSTER)
    (cache.folder("c") / "cluster.json").write_text(content)
    assert cache.get("c") is None


def test_the_lock_is_for_one_cluster_and_leaves_no_file(workspace):
    cache = Cache(workspace)
    with cache.lock("a"), cache.lock("b"), pytest.raises(BusyError), cache.lock("a"):
        pytest.fail("the lock was taken twice")
    assert list(workspace.clusters_folder.iterdir()) == []
