"""S3 and KMS on loopback, for a bucket backend."""

import contextlib
import sys

import botocore.config
import botocore.session

from tests.rig.storage.emulators import serving
from tests.rig.storage.seaweed import free_ports


class Moto:
    """With the bucket `state`, and a KMS key."""

    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}"
        self.backend = f"s3://state/team?endpoint=127.0.0.1:{port}&disableSSL=true&s3ForcePathStyle=true"
        self.environ = {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self._url,
        }
        self.s3, self.kms = self._client("s3"), self._client("kms")
        self.s3.create_bucket(Bucket="state")
        self.key_id = self.kms.create_key()["KeyMetadata"]["KeyId"]
        self.secrets_provider = f"awskms://{self.key_id}?region=us-east-1&endpoint={self._url}"

    def objects(self):
        keys = [entry["Key"] for entry in self.s3.list_objects_v2(Bucket="state").get("Contents", ())]
        return {key: self.s3.get_object(Bucket="state", Key=key)["Body"].read().decode() for key in keys}

    def _client(self, service):
        return botocore.session.Session({"profile": (None, None, None, None)}).create_client(
            service,
            "us-east-1",
            endpoint_url=self._url,
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
            config=botocore.config.Config(proxies={}, defaults_mode="legacy"),
        )


@contextlib.contextmanager
def moto(folder):
    (port,) = free_ports(1)
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port, folder):
        yield Moto(port)
