"""Clusters on a real control plane, through the command line."""

import json
import os
import re
import socket
import urllib.request

import pytest
import yaml

from skyiac.clouds.kubernetes.start_script import SSH_PORT
from tests.rig.kubernetes.api import path, path_of
from tests.rig.user import processes_in
from tests.rig.waiting import wait_until

pytestmark = [pytest.mark.soak, pytest.mark.timeout(2400)]

SERVE = "cd; echo served > index.html; python3 -m http.server 8081 & python3 -m http.server 8080"


def answers(address, port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0


def uids(rig):
    return [
        pod["metadata"]["uid"] for pod in rig.objects("Pod") if "deletionTimestamp" not in pod["metadata"]
    ]


def test_access_and_changes_in_place(rig, user):
    gpus = {"cpu": "16", "memory": "64Gi", "nvidia.com/gpu": "4"}
    taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
    rig.kubelet.add_node("gpu", gpus, {"nvidia.com/gpu.product": "Tesla-T4"}, [taint], ("T4", 15360))
    up = ("up", "-c", "My.Dev", "--gpus", "T4:2", "--cpus", "1", "-y")
    user.write("code/big", "").write_bytes(os.urandom(20_000_000))
    first = user(*up, "--workdir", "code", "--", "nvidia-smi | wc -l; wc -c < big; echo data > ~/kept")
    assert first.lines == ["2", "20000000"] and "No port is open" in first.err
    (pod,) = rig.objects("Pod")
    address = pod["status"]["podIP"]
    assert pod["spec"]["nodeName"] == "gpu" and not answers(address, 22) and not answers(address, SSH_PORT)
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["skyiac", "dshm", "skyiac-autodown"]

    state = (user.home / "state/.pulumi/stacks/skyiac/My.Dev.json").read_text()
    assert not [text for text in (user.env["KUBECONFIG"], "rig-token", "/bin/python") if text in state]
    assert (
        user("ssh", "My.Dev", "--", "cat kept; echo $NVIDIA_VISIBLE_DEVICES; exit 3", code=3).out
        == "data\n\n"
    )
    user("exec", "My.Dev", "-d", "--", SERVE)
    forwarding = user.start("forward", "My.Dev", "8080")
    local = re.search(r"127.0.0.1:\d+", forwarding.stdout.readline().decode())[0]

    def served():
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{local}").read()
        except OSError:
            return None

    assert wait_until(served, "the forwarded port") == b"served\n"
    forwarding.terminate()
    forwarding.communicate()
    assert (
        not answers(address, 8080)
        and "is not open" in user("status", "My.Dev", "--endpoint", "8080", code=1).err
    )

    # Someone else's change to a pod, and a refresh that sees it, replace nothing.
    rig.api("PATCH", path_of(pod), {"spec": {"activeDeadlineSeconds": 99999}})
    assert user.statuses("--refresh") == {"My.Dev": "UP"}
    user("cancel", "My.Dev", "2", "-y")
    resources = {"ports": 8080, "labels": {"team": "a b"}}
    run = 'ssh "$(echo "$SKYPILOT_NODE_IPS" | head -1)" cat kept'
    grown = user(*up, user.task(num_nodes=2, resources=resources, run=run))
    assert grown.lines == ["(node 0) data", "(node 1) data"] and "whole internet" in grown.err
    assert uids(rig)[0] == pod["metadata"]["uid"]
    assert all(one["metadata"]["labels"]["team"].startswith("a-b-") for one in rig.objects("Pod"))
    user("exec", "My.Dev", "-d", "--", SERVE)
    wait_until(lambda: answers(address, 8080), "the open port")
    assert not answers(address, 8081)
    assert "No controller" in user("status", "My.Dev", "--endpoint", "8080", code=1).err
    (balancer,) = (one for one in rig.objects("Service") if one["spec"]["type"] == "LoadBalancer")
    rig.api(
        "PATCH",
        path_of(balancer, "status"),
        {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.test"}]}}},
    )
    assert user("status", "My.Dev", "--endpoint", "8080").out == "lb.test:8080\n"

    before = uids(rig)
    for change in ("--image-id", "docker:other"), ("--memory", "9"), ("--num-nodes", "1"):
        assert "--replace" in user(*up, *change, "--", "true", code=2).err
    assert uids(rig) == before
    user(*up, "--num-nodes", "1", "--replace", "-d", "--", "true")
    assert uids(rig) == before[:1]
    user("down", "My.Dev", "-y")
    assert rig.inventory() == []


def test_pods_that_are_lost_and_a_context_that_has_moved(rig, user, new_rig):
    up = ("up", "-c", "dev", "--num-nodes", "3", "--cpus", "1", "-y", "--")
    user(*up, "touch ~/old")
    kept, evicted, deleted = rig.objects("Pod")
    rig.kubelet.evict(evicted)
    rig.api("DELETE", path_of(deleted))
    wait_until(lambda: len(rig.objects("Pod")) == 2, "the deletion")
    refreshed = user("status", "--refresh")
    assert "Node 1 of dev is gone" in refreshed.err and "Node 2" in refreshed.err and "INIT" in refreshed.out
    assert len(rig.objects("Pod")) == 2
    assert user(*up, "ls ~ | grep -c old; true").lines == ["(node 0) 1", "(node 1) 0", "(node 2) 0"]
    assert (
        len(uids(rig)) == 3
        and uids(rig)[0] == kept["metadata"]["uid"]
        and evicted["metadata"]["uid"] not in uids(rig)
    )

    elsewhere = {"KUBECONFIG": new_rig("kubernetes").kubeconfig()}
    for command in ("down", "dev", "-y"), ("status", "--refresh"):
        assert "Nothing was changed" in user(*command, env=elsewhere, code=1).err
    config = rig.plane.kubeconfig("alice", lab="team")
    config["clusters"][0]["cluster"]["server"] = f"https://{rig.closed_address}"
    unreachable = {"KUBECONFIG": str(user.write("unreachable", yaml.safe_dump(config)))}
    assert "cannot be reached" in user("down", "dev", "-y", env=unreachable, code=1).err
    assert "API server cannot be reached" in user("exec", "dev", "--", "true", env=unreachable, code=1).err
    assert user.statuses("--refresh") == {"dev": "UP"} and len(uids(rig)) == 3
    user("down", "dev", "-y")
    assert rig.inventory() == []


def test_failover_gives_each_places_own_reason(rig, user):
    rig.api.create("ResourceQuota", "small", "team", spec={"hard": {"requests.cpu": "1"}})
    wait_until(lambda: rig.api("GET", path("ResourceQuota", "team", "small"))["status"], "the quota's use")
    rig.give_account(user, allowed_contexts=["lab", "spare"], provision_timeout=0)
    alternatives = [{"cpus": 2, "image_id": "docker:absent"}, {"cpus": 3}]
    task = user.task(resources={"ordered": alternatives}, run="echo done")
    done = user("up", task, "-c", "dev", "-y")
    assert (
        "exceeded quota: small" in done.err
        and 'image "absent": not found' in done.err
        and done.out == "done\n"
    )
    assert [one["infra"] for one in user.json("status")] == ["kubernetes/spare"]
    assert {one["metadata"]["namespace"] for kind in ("Pod", "Service") for one in rig.objects(kind)} == {
        "spare"
    }

    before = rig.inventory()
    full = user(
        "up", "-c", "more", "--infra", "k8s/spare", "--cpus", "6", "--memory", "1", "-y", "--", "true", code=1
    )
    assert "0/1 nodes are available: 1 Insufficient cpu" in full.err and "--retry-until-up" in full.err
    assert rig.inventory() == before and user.stacks().count("more") == 0


def test_failover_to_and_from_a_priced_cloud(rig, new_user, new_rig):
    aws, user = new_rig("aws"), new_user()
    aws.give_account(user)
    rig.give_account(user, provision_timeout=0)
    user.timeout, before = 900, aws.inventory()
    plan = user("up", "-c", "dev", "--dryrun", "--", "true")
    assert "on kubernetes/lab" in plan.out + plan.err and "other placements" in plan.err
    in_docker = user("up", "-c", "dev", "--dryrun", "--image-id", "docker:python:3.11-bookworm", "--", "true")
    assert "on kubernetes/lab" in in_docker.out + in_docker.err and "other placements" in in_docker.err

    rig.exhaust()
    task = user.task(resources={"ordered": [{"infra": "k8s"}, {"infra": "aws"}]}, run="true")
    assert "Insufficient cpu" in user("up", task, "-c", "dev", "-y").err
    assert user.json("status")[0]["infra"].startswith("aws/") and rig.inventory() == []
    user("down", "dev", "-y")

    aws.exhaust()
    rig.kubelet.add_node("new", {"cpu": "8", "memory": "32Gi"})
    task = user.task(resources={"ordered": [{"infra": "aws/us-west-2"}, {"infra": "k8s"}]}, run="true")
    assert "no capacity" in user("up", task, "-c", "dev", "-y").err
    assert user.json("status")[0]["infra"] == "kubernetes/lab" and aws.inventory() == before


def test_a_kill_during_creation_and_leaks(rig, user):
    rig.give_account(user, provision_timeout=-1, ports="ingress")
    user.env["SKYIAC_USER"] = "ada@lab"  # no label can hold it
    rig.exhaust()
    up = ("up", "-c", "dev", "--ports", "80", "-y", "--", "echo done")
    waiting = user.start(*up)
    (pod,) = wait_until(lambda: rig.objects("Pod"), "the pod", 400)
    waiting.kill()
    for process, _ in processes_in(user.home):
        process.kill()
    waiting.communicate()
    assert user.statuses() == {"dev": "INIT"}

    # As if a reply had been lost: one object of the cluster's is in no state. A copy is not skyiac's.
    marks, spec = {"labels": pod["metadata"]["labels"]}, {"containers": [{"name": "c", "image": "i"}]}
    lost, copy = pod["metadata"]["name"][:-6] + "ffffff", pod["metadata"]["name"] + "-debug"
    for name in lost, copy:
        rig.api.create("Pod", name, "team", marks, spec=spec)
    assert [leak["id"] for leak in user.json("leaks")] in (
        [f"team/{lost}"],
        [f"team/{pod['metadata']['name']}", f"team/{lost}"],
    )
    rig.kubelet.add_node("new", {"cpu": "8", "memory": "32Gi"})
    assert user(*up).out == "done\n"
    assert len(rig.objects("Pod")) == 2 and not rig.api.find(path("Pod", "team", lost))

    (ingress,) = rig.objects("Ingress")
    rig.api(
        "PATCH", path_of(ingress, "status"), {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}
    )
    route = ingress["spec"]["rules"][0]["http"]["paths"][0]["path"]
    assert re.fullmatch(f"192.0.2.7{route}\n", user("status", "dev", "--endpoint", "80").out)

    user("down", "dev", "-y", "--purge", env={"KUBECONFIG": rig.kubeconfig("a-stranger")})
    user.env["KUBECONFIG"] = rig.kubeconfig("bob")
    found = user.json("leaks")
    assert sorted(leak["kind"] for leak in found) == [
        "ingress",
        "network policy",
        "pod",
        "service",
        "service",
    ]
    assert {(leak["cluster"], leak["owner"]) for leak in found} == {("dev", "ada@lab")}
    user("leaks", "--remove", "-y")
    wait_until(lambda: rig.inventory() == [("Pod", copy)], "only the copy to be left")


def test_it_is_ordinary_pulumi(rig, user, project):
    file = project / "stacks/Pulumi.kubernetes.yaml"
    file.write_text(file.read_text().replace("      accelerators: H100:1\n", ""))
    user("up", "-c", "kubernetes", "-y", "--", "true")
    user.pulumi("refresh", "--yes", "--skip-preview", "--stack", "kubernetes", cwd=project)
    steps = json.loads(user.pulumi("preview", "--json", "--stack", "kubernetes", cwd=project))
    assert list(steps["changeSummary"]) == ["same"]
    user.pulumi("destroy", "--yes", "--skip-preview", "--stack", "kubernetes", cwd=project)
    assert rig.inventory() == []
