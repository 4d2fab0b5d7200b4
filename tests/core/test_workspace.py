import re

import pytest

from skyiac.clouds.settings import config_warnings
from skyiac.core.config import CloudSettings, PoolHost, load_config
from skyiac.core.errors import InputError
from skyiac.core.workspace import Workspace


def config(home, text):
    (home / "config.yaml").write_text(text)
    return load_config(home)


def test_a_hosts_own_settings_win_over_its_pools(tmp_path):
    text = """
ssh:
  pools:
    lab:
      user: shared
      port: 2222
      identity_file: keys/lab
      hosts:
        - gpu1
        - me@[fd00::1]:22
        - {ip: gpu3, user: own, identity_file: ~/key, jump_host: hop@gate:23, internal_ip: 10.0.0.3}
"""
    key = str(tmp_path / "keys/lab")
    assert config(tmp_path, text).pool("lab") == (
        PoolHost("gpu1", "shared", 2222, key),
        PoolHost("fd00::1", "me", 22, key),
        PoolHost("gpu3", "own", 2222, "~/key", PoolHost("gate", "hop", 23), "10.0.0.3"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ssh:\n  pool: {}", "config.yaml:2: ssh.pool: unknown key; did you mean `pools`?"),
        ("ssh: {pools: {lab: {}}}", "has no hosts"),
        ("ssh: {pools: {lab: {hosts: [-oProxyCommand=x]}}}", "expected [USER@]HOST[:PORT]"),
        ("ssh: {pools: {lab: {hosts: [a], port: 0}}}", "from 1 to 65535"),
        ("ssh: {pools: {lab: {hosts: [{host: a, internal_ip: b}]}}}", "an IP address"),
        ("allowed_cloud: [aws]", "did you mean `allowed_clouds`?"),
        ("allowed_clouds: [aws, gpc]", "did you mean `gcp`?"),
        ("aws:\n  allowed_region: [x]", "config.yaml:2: aws.allowed_region: unknown key; did you mean"),
        ("aws: {discount: 20}", "a percentage such as 20%"),
        ("aws: {discount: 100%}", "below 100%"),
        ("catalog: {url: /somewhere}", "an http:// or https:// URL"),
        ("admin_policy: example.Policy", "cannot enforce"),
        ("gcp: {}\ngcp: []\nstate: 1", "There are 2 problems"),
        ("- a list", "config.yaml:1: expected `key: value` lines"),
        ("azur: {}", "did you mean `azure`?"),
        ("network: {allow_from: [10.0.0.1/8]}", "an IPv4 address or range"),
        ("version: 2", "versions up to 1"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config(tmp_path, text)


def test_skypilots_config_works_and_what_is_not_used_is_named(tmp_path):
    text = """
allowed_clouds: [AWS, k8s]
jobs: {controller: {resources: {cpus: 4+}}, bucket: s3://mine}
AWS: {use_ssm: true, use_internal_ips: true, discount: 12.5%, allowed_regions: us-*}
runpod: {allowed_regions: [a], template: b}
ssh: {allowed_node_pools: [b], pools: {a: {hosts: [x]}, b: {hosts: [y]}}}
"""
    (tmp_path / "config.yaml").write_text(text.replace("\n", "\r\n"), "utf-16", newline="")
    found = load_config(tmp_path)
    assert (found.allowed_clouds, list(found.pools)) == (("aws", "kubernetes"), ["b"])
    assert found.cloud("aws")._replace(others={}) == CloudSettings(("us-*",), 0.125, True)
    unused = [warning.split(": ")[1] for warning in config_warnings(found)]
    assert unused == ["jobs.bucket", "aws.use_ssm", "runpod.template"]


def test_the_backend_comes_from_the_environment_the_project_the_config_or_the_home(tmp_path):
    home, inside = tmp_path / ".skyiac", tmp_path / "project" / "sub"
    home.mkdir()
    inside.mkdir(parents=True)

    def backend(**environ):
        return Workspace.open(inside, {"HOME": str(tmp_path), **environ}).backend

    assert backend() == f"file://{home}/state"
    config(home, "state: {backend: 'file://~/team'}")
    (inside.parent / "Pulumi.yaml").write_text("name: not-skyiac\nbackend: {url: 's3://theirs'}")
    assert backend() == f"file://{tmp_path}/team"
    (inside.parent / "Pulumi.yaml").write_text("name: skyiac\nbackend: {url: 'file://./state'}")
    assert backend() == f"file://{inside.parent}/state"
    assert backend(PULUMI_BACKEND_URL="s3://bucket") == "s3://bucket"


def test_a_home_whose_path_means_something_in_a_url_or_in_path(tmp_path):
    workspace = Workspace.open(tmp_path, {"SKYIAC_HOME": "a%20b#c?d"})
    assert workspace.backend == f"file://{tmp_path}/a%2520b%23c%3Fd/state"
    assert workspace.backend_folder == workspace.home / "state"
    assert (
        Workspace.open(tmp_path, {"SKYIAC_HOME": "b", "PULUMI_BACKEND_URL": workspace.backend}).backend
        == workspace.backend
    )
    with pytest.raises(InputError, match="has a `:`"):
        Workspace.open(tmp_path, {"SKYIAC_HOME": "a:b"})
