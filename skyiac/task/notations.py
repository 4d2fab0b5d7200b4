"""The small languages of single values in a task: places, sizes, durations and ports."""

import math
import re
from datetime import datetime

from skyiac.core.cloud_names import MOST_SPLITS, parse_cloud
from skyiac.core.text import NUMBER
from skyiac.task.model import Amount, LocalDisk

_MINUTES = {"m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}
_SECONDS = {"s": 1, **{unit: 60 * minutes for unit, minutes in _MINUTES.items()}}


def parse_infra(text: str) -> tuple[str | None, str | None, str | None]:
    first, _, rest = text.strip().strip("/").partition("/")
    cloud = parse_cloud(first) if first else ""
    parts = [cloud, *(rest.split("/", MOST_SPLITS.get(cloud, -1)) if rest else [])]
    if len(parts) > 3 or not all(part.strip() for part in parts):
        raise ValueError("expected CLOUD, CLOUD/REGION or CLOUD/REGION/ZONE")
    named = [None if part == "*" else part.strip() for part in [*parts, "*", "*"]]
    return named[0], named[1], named[2]


def parse_cpus(text: str) -> Amount:
    match = re.fullmatch(rf"({NUMBER})(\+?)", text.strip())
    if not match or not 0 < float(match[1]) < 10**6:
        raise ValueError("expected a number such as 4 or 4+")
    return Amount(float(match[1]), match[2])


def parse_memory(text: str) -> Amount:
    text = text.strip().lower()
    suffix = text[-1] if text.endswith(("+", "x")) else ""
    try:
        return Amount(_gigabytes(text.removesuffix(suffix)), suffix)
    except ValueError:
        raise ValueError("expected a size such as 16 (GB), 16+, 512MB+ or 4x (GB for each vCPU)") from None


def parse_disk_size(text: str) -> int:
    """Disks come in whole GB."""
    return math.ceil(_gigabytes(text))


def parse_local_disk(text: str) -> LocalDisk:
    match = re.fullmatch(r"(nvme|ssd)?(?:(?:^|(?<=.):)([^:+]+)(\+?))?", text.strip().lower())
    try:
        if not match or not match[0]:
            raise ValueError
        return LocalDisk(
            match[1] or "nvme", Amount(_gigabytes(match[2]), match[3]) if match[2] else Amount(100, "+")
        )
    except ValueError:
        raise ValueError("expected a kind, a size or both, such as nvme, 1000+ or ssd:500") from None


def parse_minutes(text: str) -> int:
    match = re.fullmatch(rf"({NUMBER}) ?([mhdw]?)", text.strip().lower())
    if not match or float(match[1]) > 10**5:
        raise ValueError("expected true, false, minutes, or a time such as 10m, 2h, 1d or 1w")
    return math.ceil(float(match[1]) * _MINUTES[match[2] or "m"])


def parse_time_limit(text: str) -> int:
    """In seconds."""
    match = re.fullmatch(rf"({NUMBER}) ?([smhdw]?)", text.strip().lower())
    seconds = float(match[1]) * _SECONDS[match[2] or "m"] if match else 0
    if not 0 < seconds < 10**9:
        raise ValueError("expected minutes, or a time such as 90s, 30m, 12h or 7d")
    return math.ceil(round(seconds, 6)) or 1


def write_time_limit(seconds: int) -> str:
    unit = next(unit for unit in "dhms" if seconds % _SECONDS[unit] == 0)
    return f"{seconds // _SECONDS[unit]}{unit}"


def parse_deadline(text: str) -> str:
    """A time from the launch on, or a moment with its zone. A moment with none would depend on the reader."""
    try:
        return write_time_limit(parse_time_limit(text))
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text.strip()))
        if moment.tzinfo and moment.timestamp() > 0:
            return moment.isoformat()
    except (ValueError, OverflowError):
        pass
    raise ValueError("expected a time such as 60h, or a moment with its zone, such as 2030-05-17T09:00Z")


def moment_of(deadline: str, launched_at: float) -> float:
    if "T" in deadline:
        return datetime.fromisoformat(deadline).timestamp()
    return launched_at + parse_time_limit(deadline)


def parse_ports(text: str) -> tuple[str, ...]:
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,5})(?: ?- ?([0-9]{1,5}))?", part.strip())
        if not match or not 0 < (first := int(match[1])) <= (last := int(match[2] or first)) < 65536:
            raise ValueError("expected a port such as 8080 or a range such as 8000-8010")
        ranges.append(str(first) if first == last else f"{first}-{last}")
    return tuple(ranges)


def _gigabytes(text: str) -> float:
    match = re.fullmatch(rf"({NUMBER}) ?(?:([kmgtp])(?:b|i|ib)?)?", text.strip().lower().replace("_", ""))
    size = float(match[1]) * 1024.0 ** ("kmgtp".index(match[2] or "g") - 2) if match else 0
    if not 0 < size < 10**12:
        raise ValueError("expected a size such as 256 (GB), 512MB or 1TB")
    return size
