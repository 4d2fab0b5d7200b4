"""The `resources` of a task."""

import re
from collections.abc import Mapping

from skyiac.core.document import Value
from skyiac.core.model import Accelerator
from skyiac.task.model import Resources
from skyiac.task.unsupported import RESOURCE_KEYS, check_support

_KEYS = (
    *("infra", "cloud", "region", "zone", "accelerators", "gpus", "cpus", "memory", "instance_type"),
    *("use_spot", "disk_size", "disk_tier", "image_id", "ports"),
)
_PLACE_KEYS = ("cloud", "region", "zone")
_DISK_TIERS = ("low", "medium", "high", "ultra", "best")
_NUMBER = r"(\d{1,12}(?:\.\d+)?)"


def read_resources(value: Value, flags: Mapping[str, str], warnings: list[str]) -> Resources:
    fields = value.fields((*_KEYS, *RESOURCE_KEYS))
    if "gpus" in fields:
        if "accelerators" in fields:
            raise fields["gpus"].error("`gpus` is another name for `accelerators`.", "Keep one of them.")
        fields["accelerators"] = fields.pop("gpus")
    if "infra" in fields and any(key in fields for key in _PLACE_KEYS):
        raise fields["infra"].error("it replaces `cloud`, `region` and `zone`.", "Keep only `infra`.")
    for key, text in flags.items():
        fields[key] = Value(text, "--gpus" if key == "accelerators" else f"--{key.replace('_', '-')}")
        if text.lower() == "none":
            del fields[key]
    check_support(fields, RESOURCE_KEYS, warnings)

    def text_of(key: str) -> str | None:
        return fields[key].text() if key in fields else None

    cloud, region, zone = fields["infra"].parse(_infra) if "infra" in fields else map(text_of, _PLACE_KEYS)
    memory_gb, per_cpu = fields["memory"].parse(_memory) if "memory" in fields else (None, None)
    return Resources(
        cloud=cloud.lower() if cloud else None,
        region=region,
        zone=zone,
        accelerators=_accelerators(fields["accelerators"]) if "accelerators" in fields else (),
        cpus=fields["cpus"].parse(_cpus) if "cpus" in fields else None,
        memory_gb=memory_gb,
        memory_gb_per_cpu=per_cpu,
        instance_type=text_of("instance_type"),
        use_spot="use_spot" in fields and fields["use_spot"].boolean(),
        disk_size_gb=fields["disk_size"].parse(_gigabytes) if "disk_size" in fields else None,
        disk_tier=fields["disk_tier"].parse(_disk_tier) if "disk_tier" in fields else None,
        image_id=_image(fields["image_id"]) if "image_id" in fields else None,
        ports=_port_list(fields["ports"]) if "ports" in fields else (),
    )


def _infra(text: str) -> tuple[str | None, str | None, str | None]:
    parts = text.strip().strip("/").split("/")
    if len(parts) > 3 or not all(parts):
        raise ValueError("expected CLOUD, CLOUD/REGION or CLOUD/REGION/ZONE")
    cloud, region, zone = (None if part == "*" else part for part in [*parts, "*", "*"][:3])
    return cloud, region, zone


def _accelerators(value: Value) -> tuple[Accelerator, ...]:
    if not isinstance(value.content, dict):
        return tuple(item.parse(Accelerator.parse) for item in value.items())
    # `{A100: 4}` is a map, and `{A100:4, L4:1}` is a set, whose members YAML reads as keys with no value.
    named = (
        Value(name if count.content is None else f"{name}:{count.text()}", count.origin, value.key)
        for name, count in value.entries().items()
    )
    return tuple(entry.parse(Accelerator.parse) for entry in named)


def _cpus(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER}\+?", text.strip())
    if not match or float(match[1]) == 0:
        raise ValueError("expected a number such as 4 or 4+")
    return float(match[1])


def _memory(text: str) -> tuple[float | None, float | None]:
    per_cpu = re.fullmatch(rf"{_NUMBER}x", text.strip())
    return (None, float(per_cpu[1])) if per_cpu else (_gigabytes(text.strip().removesuffix("+")), None)


def _gigabytes(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER} ?(?:([kmgtp])(?:b|i|ib))?", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError("expected a size such as 16 (GB), 512MB or 1TB")
    return float(match[1]) * 1024.0 ** ("kmgtp".index(match[2] or "g") - 2)


def _disk_tier(text: str) -> str:
    if text.lower() not in _DISK_TIERS:
        raise ValueError(f"expected one of {', '.join(_DISK_TIERS)}")
    return text.lower()


def _image(value: Value) -> str:
    if isinstance(value.content, dict):
        raise value.error("images by region are not supported.", "Remove the key, or pass `--image-id none`.")
    return value.text()


def _port_list(value: Value) -> tuple[str, ...]:
    return tuple(port for item in value.items() for port in item.parse(_ports))


def _ports(text: str) -> list[str]:
    ranges = [part.strip() for part in text.split(",")]
    for part in ranges:
        match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part)
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
            raise ValueError("expected a port such as 8080 or a range such as 8000-8010")
    return ranges
