import contextlib
from dataclasses import replace

import pytest

from skyiac.core.errors import HostKeyError, NodeError, UnreachableError
from skyiac.remote.connection import Connection
from skyiac.remote.keys import new_ssh_key, peer_certificate


def test_only_the_pinned_host_key_is_accepted(node):
    route, key = node.cluster.nodes[0].route, node.cluster.private_key
    for pins, first_contact in ((new_ssh_key()[1],), False), ((new_ssh_key()[1],), True), ((), False):
        with pytest.raises(HostKeyError):
            Connection(replace(route, host_keys=pins), key, first_contact=first_contact)
    with contextlib.closing(Connection(replace(route, host_keys=()), key, first_contact=True)) as connection:
        assert connection.route.host_keys == route.host_keys


def test_a_local_node_accepts_only_its_clusters_key(node):
    with pytest.raises(NodeError, match="accepted none of the SSH keys"):
        Connection(node.cluster.nodes[0].route, new_ssh_key()[0])


def test_a_command_in_an_error_is_cut_to_100_characters(node):
    command = "true " + "x" * 500
    with pytest.raises(UnreachableError) as failure:
        Connection(replace(node.cluster.nodes[0].route, proxy_command=command))
    assert f"`{command[:97]}...`" in failure.value.message


def test_every_client_derives_the_same_peer_certificate_and_other_clusters_another():
    key = new_ssh_key()[0]
    assert peer_certificate(key) == peer_certificate(key) != peer_certificate(new_ssh_key()[0])
