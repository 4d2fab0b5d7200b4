"""SkyPilot's keys that skyiac does not act on: an error where the result would be wrong, else a warning."""

from collections.abc import Mapping

from skyiac.core.document import Value

_REFUSED, _IGNORED = True, False

TASK_KEYS = {
    "service": _IGNORED,
    "pool": _REFUSED,
    "volumes": _REFUSED,
    "managed_secrets": _REFUSED,
    "config": _REFUSED,
    "event_callback": _IGNORED,
    "api_server_access": _IGNORED,
    "inputs": _IGNORED,
    "outputs": _IGNORED,
}

RESOURCE_KEYS = {
    "any_of": _REFUSED,
    "ordered": _REFUSED,
    "autostop": _REFUSED,
    "volumes": _REFUSED,
    "accelerator_args": _REFUSED,
    "local_disk": _IGNORED,
    "network_tier": _IGNORED,
    "ephemeral_storage": _IGNORED,
    "max_hourly_cost": _IGNORED,
    "labels": _IGNORED,
    "instance_tags": _IGNORED,
    "priority": _IGNORED,
    "priority_class": _IGNORED,
    "job_recovery": _IGNORED,
    "spot_recovery": _IGNORED,
}


def check_support(fields: Mapping[str, Value], keys: Mapping[str, bool], warnings: list[str]) -> None:
    for key, value in fields.items():
        turned_off = not value.content or value.content in ("false", "False")
        if key not in keys or turned_off:
            continue
        if keys[key] is _REFUSED:
            raise value.error("skyiac does not support this key.", "Remove it to run the task without it.")
        warnings.append(value.describe("skyiac does not support this key, and ignores it."))
