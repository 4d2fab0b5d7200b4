"""The ARM models and addresses of the azure-mgmt-* packages, as plain data to check values against."""

import datetime
import enum
import functools
import importlib
import re
import typing
from pathlib import Path

from tests.rig.bridge.values import PULUMI_UNKNOWN

_PACKAGES = {
    "compute": "azure.mgmt.compute",
    "network": "azure.mgmt.network",
    "resources": "azure.mgmt.resource.resources",
}
# Each model, which Pulumi's type is named after: its collection in ARM, and the input that has its name.
TYPES = {
    "resources:ResourceGroup": ("resourceGroups", "resourceGroupName"),
    "authorization:RoleAssignment": ("Microsoft.Authorization/roleAssignments", "roleAssignmentName"),
    "compute:AvailabilitySet": ("Microsoft.Compute/availabilitySets", "availabilitySetName"),
    "compute:Disk": ("Microsoft.Compute/disks", "diskName"),
    "compute:VirtualMachine": ("Microsoft.Compute/virtualMachines", "vmName"),
    "compute:VirtualMachineExtension": ("Microsoft.Compute/virtualMachines/extensions", "vmExtensionName"),
    "network:ApplicationSecurityGroup": (
        "Microsoft.Network/applicationSecurityGroups",
        "applicationSecurityGroupName",
    ),
    "network:NetworkInterface": ("Microsoft.Network/networkInterfaces", "networkInterfaceName"),
    "network:NetworkSecurityGroup": ("Microsoft.Network/networkSecurityGroups", "networkSecurityGroupName"),
    "network:PublicIPAddress": ("Microsoft.Network/publicIPAddresses", "publicIpAddressName"),
    "network:VirtualNetwork": ("Microsoft.Network/virtualNetworks", "virtualNetworkName"),
}
PATH_INPUTS = {"resourceGroupName", "scope", *(name for _, name in TYPES.values())}
_OTHERS = """DiskUpdate VirtualMachineInstanceView ResourceSku Usage VirtualMachineImage CommunityGalleryImage
    CommunityGalleryImageVersion GalleryImage GalleryImageVersion Image VirtualMachineUpdate
    AttachDetachDataDisksRequest"""
_SCALARS = {"str": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}


@functools.cache
def read_models():
    """Each model's fields, by their names on the wire."""
    models = {}

    def describe(package, hint):
        if isinstance(hint, str):  # Python 3.10 leaves the name in `list["_models.X"]` unresolved
            hint = getattr(_models_of(package), hint.removeprefix("_models."))
        origin, parts = typing.get_origin(hint), [p for p in typing.get_args(hint) if p is not type(None)]
        if origin is typing.Union:  # an enum is `Union[str, Enum]`, and only its known values pass here
            return describe(package, parts[-1])
        if getattr(hint, "__name__", "") == "VirtualMachineSizeTypes":  # which Microsoft no longer updates
            return "str"
        if origin in (list, dict):
            return {origin.__name__: describe(package, parts[-1])}
        if origin is typing.Literal or (isinstance(hint, type) and issubclass(hint, enum.Enum)):
            return {"enum": parts or [member.value for member in hint]}
        if not hasattr(hint, "as_dict"):
            return {datetime.datetime: "str"}.get(hint) or (
                hint.__name__ if hint.__name__ in _SCALARS else "any"
            )
        name = f"{package}:{hint.__name__}"
        if name not in models:
            models[name] = {}
            hints = typing.get_type_hints(hint, localns={"_models": _models_of(package)})
            for owner in reversed(hint.__mro__):
                for attribute, field in vars(owner).items():
                    if hasattr(field, "_visibility"):
                        is_writable = field._visibility != ["read"]
                        models[name][field._rest_name_input or attribute] = {
                            "shape": describe(package, hints[attribute]),
                            "writable": is_writable,
                            "required": is_writable and type(None) not in typing.get_args(hints[attribute]),
                        }
        return {"model": name}

    for name in (*TYPES, *(f"compute:{name}" for name in _OTHERS.split())):
        package, _, model = name.partition(":")
        if package in _PACKAGES:
            describe(package, getattr(_models_of(package), model))
    return models | _assignment_models()


def _assignment_models():
    """Its SDK is of an older make, with one model to write and one to read."""
    from azure.mgmt.authorization.v2022_04_01.models import RoleAssignment, RoleAssignmentCreateParameters

    written, outer, inner = RoleAssignmentCreateParameters, {}, {}
    for attribute, about in RoleAssignment._attribute_map.items():
        limits = written._validation.get(attribute, {})
        holder, _, name = about["key"].rpartition(".")
        (inner if holder else outer)[name] = {
            "shape": "str",
            "writable": attribute in written._attribute_map and not limits.get("readonly"),
            "required": bool(limits.get("required")),
        }
    outer["properties"] = {"shape": {"model": "authorization:Facts"}, "writable": True, "required": True}
    return {"authorization:RoleAssignment": outer, "authorization:Facts": inner}


@functools.cache
def read_addresses():
    """For each method, a pattern of the paths that the SDKs have an operation for."""
    paths = {}
    for package in _PACKAGES.values():
        source = Path(importlib.import_module(package).__file__).parent / "operations/_operations.py"
        builders = source.read_text().partition("\nclass ")[0]
        for path, method in re.findall(
            r'_url = [(\s]*"([^"]+)".*?HttpRequest\(\s*method="(\w+)"', builders, re.DOTALL
        ):
            if path.startswith("/subscriptions/") and "{resourceProviderNamespace}" not in path:
                paths.setdefault(method, set()).add(re.sub(r"\{\w+\}", "*", path.lower()))
    return paths


def has_address(method, path):
    parts = path.lower().split("/")
    known = (known.split("/") for known in read_addresses()[method] if known.count("/") == path.count("/"))
    return any(all(word in ("*", part) for word, part in zip(words, parts, strict=True)) for words in known)


class Models:
    def __init__(self, fields):
        self.fields = fields

    def problems(self, value, model, *, is_reply=False):
        return list(self._problems(value, {"model": model}, model.partition(":")[2], is_reply))

    def to_body(self, inputs, model):
        """Pulumi lifts what is under `properties`, and has a list for a map of identities."""
        fields, body = self.fields[model], {}
        lifted = self._lifted(model)
        for key, value in inputs.items():
            is_lifted = key in lifted and not (key in fields and fields[key]["writable"])
            shape = (lifted if is_lifted else fields).get(key, {}).get("shape")
            is_set = key == "userAssignedIdentities" and isinstance(value, list)
            value = {name: {} for name in value} if is_set else self._convert(value, shape, self.to_body)
            (body.setdefault("properties", {}) if is_lifted else body)[key] = value
        return body

    def to_outputs(self, body, model, *, only_writable=False):
        fields = {**self.fields[model], **self._lifted(model)}
        flat = {key: value for key, value in body.items() if key != "properties"} | body.get("properties", {})
        convert = functools.partial(self.to_outputs, only_writable=only_writable)
        return {
            key: self._convert(value, fields[key]["shape"], convert)
            for key, value in flat.items()
            if key in fields and (fields[key]["writable"] or not only_writable)
        }

    def to_preview(self, inputs, model):
        """What is not an input, in the shape that it has as an output, is not known yet."""
        inputs = {key: value for key, value in inputs.items() if key != "userAssignedIdentities"}
        return {
            key: self._convert(inputs[key], field["shape"], self.to_preview)
            if key in inputs
            else PULUMI_UNKNOWN
            for key, field in {**self.fields[model], **self._lifted(model)}.items()
            if key != "properties"
        }

    def _lifted(self, model):
        inner = self.fields[model].get("properties", {}).get("shape")
        return self.fields[inner["model"]] if isinstance(inner, dict) and "model" in inner else {}

    def _convert(self, value, shape, convert):
        if isinstance(shape, dict) and "list" in shape and isinstance(value, list):
            return [self._convert(item, shape["list"], convert) for item in value]
        if isinstance(shape, dict) and "model" in shape and isinstance(value, dict):
            return convert(value, shape["model"])
        return value

    def _problems(self, value, shape, where, is_reply):
        if value == PULUMI_UNKNOWN or shape == "any":
            return
        kind, inner = (shape, None) if isinstance(shape, str) else next(iter(shape.items()))
        if type(value) not in {**_SCALARS, "enum": (str,), "list": (list,)}.get(kind, (dict,)):
            yield f"{where}: {value!r} is no {kind}"
        elif kind == "enum" and value not in inner:
            yield f"{where}: {value!r} is not one of {inner}"
        elif kind in ("list", "dict"):
            for key, item in enumerate(value) if kind == "list" else value.items():
                yield from self._problems(item, inner, f"{where}[{key}]", is_reply)
        elif kind == "model":
            fields = self.fields[inner]
            missing = (key for key in fields if fields[key]["required"] and key not in value)
            yield from (f"{where}: {key} is required" for key in missing)
            for key, item in value.items():
                if key not in fields or not (is_reply or fields[key]["writable"]):
                    yield f"{where}: {key} is {'read-only' if key in fields else 'unknown'}"
                else:
                    yield from self._problems(item, fields[key]["shape"], f"{where}.{key}", is_reply)


def _models_of(package):
    return importlib.import_module(f"{_PACKAGES[package]}.models")
