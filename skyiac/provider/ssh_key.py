"""A cluster's SSH key. The private half is a secret in the state."""

from skyiac.provider.resource import Properties, ResourceType

TOKEN = "skyiac:index:SshKey"


class SshKey(ResourceType):
    token = TOKEN
    secret_keys = ("privateKey",)
    replaced_by = ("clusterId",)

    def identify(self, outputs: Properties) -> str:
        return str(outputs["clusterId"])

    def create(self, inputs: Properties) -> Properties:
        from skyiac.remote.keys import new_ssh_key

        private, public = new_ssh_key()
        return {**inputs, "privateKey": private, "publicKey": public}
