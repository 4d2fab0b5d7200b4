"""The record: what has happened to a cluster, kept in its state."""

import getpass
import secrets
import socket
import time

from skyiac.core.errors import BusyError
from skyiac.core.model import check_format
from skyiac.provider.resource import Properties, ResourceType

TOKEN = "skyiac:index:Record"
FORMAT = 1


def new_cluster_id() -> str:
    return secrets.token_hex(8)


class Record(ResourceType):
    """Each field keeps its value until an update names another, so a plain `pulumi up` changes none."""

    token = TOKEN

    def check(self, old_inputs: Properties, inputs: Properties) -> Properties:
        check_format("The cluster's record", old_inputs.get("version", FORMAT), FORMAT)
        known_id = old_inputs.get("clusterId")
        if known_id and inputs.get("clusterId", known_id) != known_id:
            raise BusyError(inputs["name"], f"{old_inputs['owner']} has just created it")
        first = {
            "clusterId": new_cluster_id(),
            "createdAt": round(time.time(), 3),
            "owner": f"{getpass.getuser()}@{socket.gethostname()}",
            "power": "running",
        }
        return {**first, **old_inputs, **inputs, "version": FORMAT}

    def identify(self, outputs: Properties) -> str:
        return str(outputs["clusterId"])
