"""One module per cloud: what it can do, and how its nodes appear in the state."""

from skyiac.clouds.base import Cloud
from skyiac.clouds.local import Local
from skyiac.clouds.ssh import SshPools
from skyiac.core.errors import InputError
from skyiac.core.text import shorten, suggest

CLOUDS: dict[str, Cloud] = {cloud.name: cloud for cloud in (Local(), SshPools())}


def get_cloud(name: str) -> Cloud:
    if name not in CLOUDS:
        raise InputError(
            f"skyiac has no cloud named {shorten(name)}{suggest(name, CLOUDS)}",
            f"Choose one with --infra: {', '.join(CLOUDS)}.",
        )
    return CLOUDS[name]
