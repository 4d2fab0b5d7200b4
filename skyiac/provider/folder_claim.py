"""A local cluster's hold on a volume, which is what an attachment is elsewhere."""

import json
from pathlib import Path

from skyiac.clouds.local_volumes import claims_of, holders_in
from skyiac.core.errors import SkyiacError
from skyiac.core.files import locked, write_private
from skyiac.core.volumes import IN_USE, SHARED_MODES
from skyiac.provider.resource import Properties, ResourceType


class FolderClaim(ResourceType):
    token = "skyiac:index:FolderClaim"
    replaced_by = ("assetId", "clusterId", "folder")

    def identify(self, outputs: Properties) -> str:
        return f"{outputs['assetId']} on {outputs['clusterId']}"

    def create(self, inputs: Properties) -> Properties:
        claims = _file(inputs).parent
        with locked(claims.with_suffix(".lock")):
            others = [one for one in holders_in(claims) if one.cluster_id != inputs["clusterId"]]
            if others and inputs["lookups"]["accessMode"] not in SHARED_MODES:
                raise SkyiacError(
                    f"The volume {inputs['volume']} {IN_USE} {others[0]}.", "Take that down first."
                )
            claim = {"cluster": inputs["cluster"], "home": f"{inputs['folder']}/home"}
            write_private(_file(inputs), json.dumps(claim))
        return inputs

    def read(self, outputs: Properties) -> Properties | None:
        """It lapses with its node's home, and another cluster may take the volume before that is back."""
        holders = holders_in(_file(outputs).parent)
        return outputs if any(one.cluster_id == outputs["clusterId"] for one in holders) else None

    def delete(self, outputs: Properties) -> None:
        _file(outputs).unlink(missing_ok=True)


def _file(claim: Properties) -> Path:
    return claims_of(claim["assetId"], claim["lookups"]) / f"{claim['clusterId']}.json"
