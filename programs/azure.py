"""A cluster's resources on Azure."""

import ipaddress
from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_azure_native as azure

from skyiac.clouds.azure import grants
from skyiac.clouds.azure.names import DRIVER_EXTENSION, legal_tags, unique_name
from skyiac.clouds.azure.standard_images import is_confidential
from skyiac.clouds.rented import MANAGES_CLUSTERS
from skyiac.task.model import BEST

from .base import OwnResource
from .rented import Cluster, Machine, Order

__all__ = ["Cluster", "declare", "named_outputs"]

_EVERYWHERE = "0.0.0.0/0"
_OWN_NETWORK, _OWN_SUBNET = "10.97.0.0/16", {"name": "nodes", "address_prefix": "10.97.0.0/20"}
# Azure reports a deallocated machine's disk without its size and type. The rest is what a user or a policy
# may add to a machine, and an update of its tags must not take away.
_KEPT_AS_FOUND = ["storageProfile.osDisk", "storageProfile.dataDisks", "osProfile", "identity"]


def declare(order: Order) -> list[Machine]:
    return _Resources(order).machines()


def named_outputs(token: str, name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
    if token.endswith(":NetworkInterface"):
        return {"ipConfigurations": [{"privateIPAddress": f"<private address of {name}>"}]}
    if token.endswith(":AzureSlot"):
        return {"machineName": f"{unique_name('<cluster id>')}-{name.rpartition('-')[2]}"}
    if token.endswith(":AzureIdentity"):
        return {"principalId": f"<the identity of {name}>"}
    return {"name": inputs["vmName"]} if token.endswith(":VirtualMachine") else {}


class _VirtualMachine(azure.compute.VirtualMachine):  # type: ignore[misc]
    """An identity is given in a list and read back in a map, so that output is left without a type.

    The SDK fills it from the input where there is none, as for a lost machine in a stop, and would fail.
    """

    @property
    @pulumi.getter
    def identity(self) -> pulumi.Output[Any]: ...  # type: ignore[empty-body]


class _Resources:
    def __init__(self, order: Order) -> None:
        self.order, self.name, self.unique_name = order, order.name, unique_name(order.cluster_id)
        # No credentials: the state would keep them, and destroy would use them when expired.
        self.provider = azure.Provider(
            order.name,
            subscription_id=order.lookups["account"],
            environment=order.lookups["environment"],
            opts=pulumi.ResourceOptions(parent=order.parent, depends_on=[order.record]),
        )
        self.placed: dict[str, Any] = {"location": order.placement.region, "tags": legal_tags(order.tags)}
        # A node that deletes its machine leaves nothing that bills, and tells by this that another is gone.
        self.with_machine = {"delete_option": "Delete"} if order.autostop else {}
        self.after: list[pulumi.Resource] = [order.record]
        self.placed["resource_group_name"] = self._group()

    def machines(self) -> list[Machine]:
        subnet = self._subnet()
        members = azure.network.ApplicationSecurityGroup(
            self.name, application_security_group_name=self.unique_name, **self.placed, opts=self._options()
        )
        firewall, shared = self._firewall(members.id), {**self._capacity(), **self._system()}
        head, *others = machines = [
            self._machine(rank, self._interface(rank, subnet, members.id, firewall.id), shared)
            for rank in range(self.order.spec.num_nodes)
        ]
        manages = self.order.spec.cloud_settings.get(MANAGES_CLUSTERS)
        if not (self.order.autostop or self.order.buckets or manages) or "identity" in self.order.lookups:
            return machines
        holders = machines if self.order.buckets else [head]
        principals = [self._principal(rank, machine) for rank, machine in enumerate(holders)]
        roles = [*self._autostop_roles(machines, principals[0], firewall.id), *self._bucket_roles(principals)]
        roles += self._controller_roles(principals[0]) if manages else []
        return [head._replace(ready_after=[*head.ready_after, *roles]), *others]

    def _principal(self, rank: int, machine: Machine) -> pulumi.Output[str]:
        inputs = {**self.order.account_inputs, "machineId": machine.id}
        name, parent = f"{self.name}-{rank}", self.order.parent
        identity = OwnResource("AzureIdentity", name, inputs, ["principalId"], parent, machine.ready_after)
        return identity.output("principalId")

    def _autostop_roles(self, machines: list[Machine], principal: Any, firewall: Any) -> list[Any]:
        if not (action := self.order.autostop):
            return []
        wanted: dict[str, Any] = {f"{self.name}-{rank}": (m.id, action) for rank, m in enumerate(machines)}
        wanted |= {self.name: (firewall, "read")} if len(machines) > 1 else {}
        return [self._role(name, scope, principal, role) for name, (scope, role) in wanted.items()]

    def _bucket_roles(self, principals: list[pulumi.Output[str]]) -> list[Any]:
        """A role has a name of its own, so that the new one is there before the old one goes."""
        return [
            self._role(f"{self.name}-{rank}-{role}-{one.label}", one.scope, principal, f"{role} blobs")
            for one in self.order.buckets
            for role in ["write" if one.writes else "read"]
            for rank, principal in enumerate(principals)
        ]

    def _controller_roles(self, principal: Any) -> list[Any]:
        subscription = f"/subscriptions/{self.order.lookups['account']}"
        return [
            self._role(f"{self.name}-controller-{role.split()[0]}", subscription, principal, role, condition)
            for role, condition in grants.OF_CONTROLLER.items()
        ]

    def _role(self, name: str, scope: Any, principal: Any, role: str, condition: str | None = None) -> Any:
        order, role_id = self.order, grants.role_id(self.order.lookups["account"], role)
        return azure.authorization.RoleAssignment(
            name,
            role_assignment_name=pulumi.Output.all(scope, principal, role_id).apply(
                lambda parts: grants.assignment_name(*parts)
            ),
            scope=scope,
            principal_id=principal,
            principal_type="ServicePrincipal",  # or Azure looks it up, and may not find a new one
            role_definition_id=role_id,
            condition=condition,
            condition_version=condition and "2.0",
            description=grants.description(order.tags),
            # The record removes it after the machines, which a user with no right to roles can then end.
            opts=self._options(deleted_with=order.record),
        )

    def _group(self) -> str:
        if users_own := self.order.spec.cloud_settings.get("resource_group_vm"):
            return str(users_own)
        # The provider would delete it with whatever a user has put in it. The record does, once it is empty.
        options = self._options(retain_on_delete=True, ignore_changes=["location"])
        self.after.append(
            azure.resources.ResourceGroup(
                self.name, resource_group_name=self.unique_name, **self.placed, opts=options
            )
        )
        return self.unique_name

    def _subnet(self) -> pulumi.Input[str]:
        if "subnet" in self.order.lookups:
            return str(self.order.lookups["subnet"])
        network = azure.network.VirtualNetwork(
            self.name,
            virtual_network_name=self.unique_name,
            address_space={"address_prefixes": [_OWN_NETWORK]},
            subnets=[_OWN_SUBNET],
            **self.placed,
            opts=self._options(ignore_changes=["subnets"]),  # a user may add one for a bastion
        )
        return pulumi.Output.concat(network.id, "/subnets/", _OWN_SUBNET["name"])

    def _firewall(self, members: pulumi.Output[str]) -> Any:
        # Azure refuses a rule whose ranges overlap.
        sources = map(ipaddress.IPv4Network, self.order.spec.allow_from or [_EVERYWHERE])
        declared = {
            "protocol": "Tcp",
            "source_address_prefixes": [str(network) for network in ipaddress.collapse_addresses(sources)],
            "destination_port_ranges": _merged(self.order.open_ports),
        }
        everything = {"protocol": "*", "destination_port_range": "*"}
        inbound = {"direction": "Inbound", "source_port_range": "*", "destination_address_prefix": "*"}
        rules: list[tuple[str, int, str, Mapping[str, Any]]] = [
            ("declared", 1000, "Allow", declared),
            ("nodes", 1100, "Allow", {**everything, "source_application_security_groups": [{"id": members}]}),
            # Azure's default rules let in the whole virtual network, and all that is peered with it.
            ("others", 4096, "Deny", {**everything, "source_address_prefix": "*"}),
        ]
        return azure.network.NetworkSecurityGroup(
            self.name,
            network_security_group_name=self.unique_name,
            security_rules=[
                {"name": name, "priority": priority, "access": access, **inbound, **traffic}
                for name, priority, access, traffic in rules
            ],
            **self.placed,
            opts=self._options(),
        )

    def _interface(self, rank: int, subnet: pulumi.Input[str], members: Any, firewall: Any) -> Any:
        name, unique = f"{self.name}-{rank}", f"{self.unique_name}-{rank}"
        settings = {
            "name": "primary",
            "subnet": {"id": subnet},
            "private_ip_allocation_method": "Dynamic",  # it is kept for as long as the interface
            "application_security_groups": [{"id": members}],
        }
        if static := self.order.static_address(rank):
            settings["public_ip_address"] = {"id": static["id"]}
        elif not self.order.spec.cloud_settings.get("use_internal_ips"):
            address = azure.network.PublicIPAddress(
                name,
                public_ip_address_name=unique,
                sku={"name": "Standard"},
                public_ip_allocation_method="Static",
                **self.with_machine,
                **self.placed,
                opts=self._options(),
            )
            settings["public_ip_address"] = {"id": address.id, **self.with_machine}
        return azure.network.NetworkInterface(
            name,
            network_interface_name=unique,
            ip_configurations=[settings],
            network_security_group={"id": firewall},
            enable_accelerated_networking=bool(self.order.lookups.get("hasFastNetwork")),
            **self.placed,
            opts=self._options(),
        )

    def _machine(self, rank: int, interface: Any, shared: Mapping[str, Any]) -> Machine:
        order, name, user = self.order, f"{self.name}-{rank}", self.order.lookups["user"]
        disk = {"diskSize": order.placement.disk_size, "diskType": order.placement.disk_type}
        inputs = {**order.account_inputs, **disk, "interfaceId": interface.id}
        slot = OwnResource("AzureSlot", name, inputs, ["machineName"], order.parent, [order.record])
        key = {"path": f"/home/{user}/.ssh/authorized_keys", "key_data": order.public_key}
        machine = _VirtualMachine(
            name,
            vm_name=slot.output("machineName"),
            hardware_profile={"vm_size": order.placement.instance_type},
            network_profile={
                "network_interfaces": [{"id": interface.id, "primary": True, **self.with_machine}]
            },
            os_profile={
                "computer_name": f"{self.unique_name}-{rank}",
                "admin_username": user,
                "linux_configuration": {
                    "disable_password_authentication": True,
                    "ssh": {"public_keys": [key]},
                },
            },
            **shared,
            **self.placed,
            opts=self._options(ignore_changes=_KEPT_AS_FOUND, delete_before_replace=True),
        )
        ready_after = [order.power_switch(name, machine.id)]
        if "grid" in order.lookups:
            ready_after.append(self._grid_driver(name, machine, ready_after[0]))
        private_ip = interface.ip_configurations.apply(lambda found: found and found[0].private_ip_address)
        return Machine(machine.id, private_ip, ready_after, resource=machine)

    def _system(self) -> dict[str, Any]:
        placement, lookups, inputs = self.order.placement, self.order.lookups, dict[str, Any]()
        managed: dict[str, Any] = {"storage_account_type": placement.disk_type}
        # Secure Boot is left off, since it would keep GPU drivers from loading.
        uefi = {"secure_boot_enabled": False, "v_tpm_enabled": True}
        if is_confidential(placement.instance_type):
            inputs["security_profile"] = {"security_type": "ConfidentialVM", "uefi_settings": uefi}
            managed["security_profile"] = {"security_encryption_type": "VMGuestStateOnly"}
        elif lookups.get("needsTrustedLaunch"):
            inputs["security_profile"] = {"security_type": "TrustedLaunch", "uefi_settings": uefi}
        if "identity" in lookups:
            inputs["identity"] = {"type": "UserAssigned", "user_assigned_identities": [lookups["identity"]]}
        disk = {
            "create_option": "FromImage",
            "delete_option": "Delete",
            "disk_size_gb": placement.disk_size,
            "managed_disk": managed,
        }
        storage = {"image_reference": _image_reference(lookups["image"]), "os_disk": disk}
        return {**inputs, "plan": lookups.get("plan"), "storage_profile": storage}

    def _capacity(self) -> dict[str, Any]:
        if self.order.placement.use_spot:  # -1: up to the on-demand price
            return {"priority": "Spot", "eviction_policy": "Delete", "billing_profile": {"max_price": -1}}
        if self.order.placement.network_tier != BEST:
            return {}
        together = azure.compute.AvailabilitySet(  # InfiniBand joins only the machines of one set
            self.name,
            availability_set_name=self.unique_name,
            sku={"name": "Aligned"},
            platform_fault_domain_count=1,
            platform_update_domain_count=1,
            **self.placed,
            opts=self._options(ignore_changes=["virtualMachines"]),
        )
        return {"availability_set": {"id": together.id}}

    def _grid_driver(self, name: str, machine: Any, switch: pulumi.Resource) -> Any:
        return azure.compute.VirtualMachineExtension(
            name,
            vm_name=machine.name,
            vm_extension_name=DRIVER_EXTENSION,
            publisher="Microsoft.HpcCompute",
            type="NvidiaGpuDriverLinux",
            type_handler_version="1.11",
            auto_upgrade_minor_version=True,
            settings={"driverVersion": self.order.lookups["grid"]},
            **self.placed,
            # It goes with its machine. Azure neither changes nor deletes one while that is deallocated.
            opts=self._options(switch, retain_on_delete=True, ignore_changes=["tags"]),
        )

    def _options(self, *after: pulumi.Resource, **more: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(
            parent=self.order.parent, provider=self.provider, depends_on=[*self.after, *after], **more
        )


def _image_reference(image: str) -> dict[str, str]:
    if len(parts := image.split(":")) == 4:
        return dict(zip(("publisher", "offer", "sku", "version"), parts, strict=True))
    galleries = {
        "/communitygalleries/": "community_gallery_image_id",
        "/sharedgalleries/": "shared_gallery_image_id",
    }
    return {next((key for start, key in galleries.items() if image.lower().startswith(start)), "id"): image}


def _merged(ports: list[tuple[int, int]]) -> list[str]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ports):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return [f"{first}-{last}" if first < last else str(first) for first, last in merged]
