"""The variables that a script is given."""

from __future__ import annotations

import json
import time

from . import wire


def for_step(plan: wire.Message, job_id: int, submitted_at: float, phase: str, rank: int) -> dict[str, str]:
    count = plan["phases"][phase]["num_nodes"]
    placement = {
        "NODE_RANK": str(rank),
        "NODE_IPS": "\n".join(plan["node_ips"][:count]),
        "NUM_GPUS_PER_NODE": str(plan["gpus_per_node"]),
    }
    given = {"NUM_NODES": str(count), "USER": plan["user"], "CLUSTER_INFO": json.dumps(plan["cluster_info"])}
    if phase == "setup":
        given.update({f"SETUP_{name}": value for name, value in placement.items()})
    else:
        stamp = time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(submitted_at))
        micros = int(submitted_at % 1 * 1e6)
        task_id = f"sky-{stamp}-{micros:06d}_{plan['cluster_info']['cluster_name']}_{job_id}"
        given.update(placement, INTERNAL_JOB_ID=str(job_id), TASK_ID=task_id)
    return {
        "PYTHONUNBUFFERED": "1",
        **plan["env"],
        **{f"{prefix}_{name}": value for prefix in ("SKYPILOT", "SKYIAC") for name, value in given.items()},
    }
