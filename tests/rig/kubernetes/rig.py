"""What a test sees of the Kubernetes rig."""

import contextlib
import importlib.util
import re
import shlex
import shutil
import socket
import sys

import yaml

from tests.rig import hosts
from tests.rig.kubernetes.api import path
from tests.rig.kubernetes.container import Image
from tests.rig.kubernetes.control_plane import ControlPlane, program
from tests.rig.kubernetes.kubelet import OTHER_TENANT, Kubelet
from tests.rig.machines.switch import Switch
from tests.rig.user import CHECKOUT
from tests.rig.waiting import wait_until

CONTEXTS = {"lab": "team", "spare": "spare"}  # with their namespaces
_KINDS = ("Pod", "Service", "NetworkPolicy", "Ingress", "ServiceAccount", "Secret", "Role", "RoleBinding")


def why_unavailable():
    missing = [name for name in ("pulumi_kubernetes", "websocket") if not importlib.util.find_spec(name)]
    missing += [name for name in ("nft", "setpriv") if not shutil.which(name)]
    missing += [
        f"{name} (tests/rig/install-providers)" for name in ("etcd", "kube-apiserver") if not program(name)
    ]
    return hosts.why_unavailable() or (f"missing: {', '.join(missing)}" if missing else None)


class Rig:
    """Alice has just the permissions that the manual lists, and Bob only those of its first Role."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir(parents=True)
        self.images = dict.fromkeys(("python:3.11-bookworm", "nvidia/cuda:12.8.0-devel-ubuntu24.04"), Image())
        with contextlib.ExitStack() as parts:
            self.plane = parts.enter_context(contextlib.closing(ControlPlane(folder / "plane")))
            self.api = self.plane.api
            self.plane.start_controllers()
            switch = parts.enter_context(contextlib.closing(Switch()))
            kubelet = Kubelet(folder / "pods", self.plane, switch, self.images)
            self.kubelet = parts.enter_context(contextlib.closing(kubelet))
            closed = parts.enter_context(socket.socket())  # bound and not listening, so it refuses
            closed.bind(("127.0.0.1", 0))
            self.closed_address = f"127.0.0.1:{closed.getsockname()[1]}"
            self._furnish()
            self._furniture = self._listed()
            self.close = parts.pop_all().close
        self.client_address = switch.client_address
        plugin = self.bin / "pulumi-resource-kubernetes"
        words = [f"PYTHONPATH={CHECKOUT}", sys.executable, "-m", "tests.rig.kubernetes.plugin"]
        plugin.write_text(f"#!/bin/sh\ncd /\nexec env {shlex.join(words)}\n")
        plugin.chmod(0o755)

    def kubeconfig(self, name="alice"):
        (file := self.folder / f"{name}.kubeconfig").write_text(
            yaml.safe_dump(self.plane.kubeconfig(name, **CONTEXTS))
        )
        return str(file)

    def give_account(self, user, **settings):
        user.env |= {
            "KUBECONFIG": self.kubeconfig(),
            "SKYIAC_OFFLINE": "0",
            "PATH": f"{self.bin}:{user.env['PATH']}",
        }
        for variable in ("SKYIAC_CATALOG_URL", "SKYIAC_PULUMI_PLUGIN_URL"):
            user.env.setdefault(variable, f"http://{self.closed_address}")
        file = user.home / "config.yaml"
        config = yaml.safe_load(file.read_text()) if file.exists() else {}
        clouds = list(dict.fromkeys([*config.get("allowed_clouds", ()), "kubernetes"]))
        user.configure(**{**config, "allowed_clouds": clouds, "kubernetes": settings})
        return user

    def objects(self, kind):
        found = (one for namespace in CONTEXTS.values() for one in self.api.list(kind, namespace))
        return sorted(found, key=lambda one: one["metadata"]["name"])

    def inventory(self):
        """What has come since the rig was furnished, and what of that has gone."""
        now = self._listed()
        come = [described for uid, described in now.items() if uid not in self._furniture]
        gone = [("gone", *described) for uid, described in self._furniture.items() if uid not in now]
        return [*come, *gone, *self.kubelet.containers]

    def _listed(self):
        found = ((kind, one["metadata"]) for kind in _KINDS for one in self.objects(kind))
        return {metadata["uid"]: (kind, metadata["name"]) for kind, metadata in found}

    def powers(self):
        return ["running"] * len(self.objects("Pod"))

    def exhaust(self):
        for node in self.api.list("Node"):
            self.occupy(node["metadata"]["name"], cpu=node["status"]["allocatable"]["cpu"])

    def occupy(self, node, **amounts):
        container = {"name": "main", "image": "theirs", "resources": {"limits": amounts}}
        name = f"on-{node}-{len(self.api.list('Pod', OTHER_TENANT))}"
        return self.api.create("Pod", name, OTHER_TENANT, spec={"nodeName": node, "containers": [container]})

    def _furnish(self):
        manual = (CHECKOUT / "docs/kubernetes.md").read_text()
        role, cluster_role, autodown_role = yaml.safe_load_all(
            re.search(r"```yaml\n(kind: Role\n.*?)```", manual, re.DOTALL)[1]
        )

        def grant(described, namespace, *users):
            kind, name = described["kind"], described["metadata"]["name"]
            self.api.create(kind, name, namespace, rules=described["rules"])
            subjects = [{"kind": "User", "name": user} for user in users]
            self.api.create(
                f"{kind}Binding", name, namespace, roleRef={"kind": kind, "name": name}, subjects=subjects
            )

        grant(cluster_role, None, "alice")
        for namespace in (*CONTEXTS.values(), OTHER_TENANT):
            self.api.create("Namespace", namespace)
        for namespace in CONTEXTS.values():
            grant(role, namespace, "alice", "bob")
            grant(autodown_role, namespace, "alice")
        self.kubelet.add_node("plain", {"cpu": "8", "memory": "32Gi"})
        for namespace in (*CONTEXTS.values(), OTHER_TENANT):
            account = path("ServiceAccount", namespace, "default")
            wait_until(lambda account=account: self.api.find(account), "the controller manager", 240)
