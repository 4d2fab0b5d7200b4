"""The config's `storage` section. It says where secrets are, and holds none."""

import re
from typing import NamedTuple

from skyiac.clouds.stores.base import AMBIENT, SAME
from skyiac.core.config import Config
from skyiac.core.problems import Problems
from skyiac.core.scalars import BOOLEAN, TEXT, WORD, Unquoted, matching
from skyiac.core.shapes import Either, Fields, Key, Record, Shape
from skyiac.core.value import VARIABLE_NAME, Value

_NOT_SCHEMES = ("gs", "cw", "cos", "http", "https", "file", "hf", "volume", "local")
_HAVE_AN_ENDPOINT = ("s3", "gcs", "azure", "oci", "r2", "nebius", "coreweave", "vastdata", "ibm")


class Credentials(NamedTuple):
    profile: str | None = None
    file: str | None = None
    access_key_variable: str | None = None
    secret_key_variable: str | None = None
    key_variable: str | None = None
    sas_variable: str | None = None


class StoreSettings(NamedTuple):
    endpoint: str | None = None
    node_endpoint: str | None = None
    region: str | None = None
    provider: str | None = None
    path_style: bool | None = None
    account_id: str | None = None
    namespace: str | None = None
    login_profile: str | None = None  # from the cloud's own section
    credentials: Credentials | None = None
    node_credentials: Credentials | str | None = None


def settings_of(store: str, config: Config) -> StoreSettings:
    if store not in config.stores:
        return StoreSettings()
    problems = Problems()
    with problems.collecting():
        found = _read(store, config.stores[store], problems)
    problems.refuse("error")

    def anchored(credentials: Credentials | str | None) -> Credentials | str | None:
        if isinstance(credentials, Credentials) and credentials.file and credentials.file[0] != "~":
            return credentials._replace(file=str(config.path.parent / credentials.file))
        return credentials

    return found._replace(**{key: anchored(getattr(found, key)) for key in _CREDENTIALS_KEYS})  # type: ignore[arg-type]


def storage_account(config: Config) -> str | None:
    written = config.cloud("azure").others.get("storage_account")
    if written is None or written.content is None:
        return None
    return str(_ACCOUNT.read(written, Problems()))


def review(config: Config, problems: Problems) -> None:
    with problems.collecting():
        for store, section in config.stores.items():
            with problems.noting():
                _read(store, section, problems)
        storage_account(config)


def _read(store: str, section: Value, problems: Problems) -> StoreSettings:
    if store in _NOT_SCHEMES or not re.fullmatch("[a-z][a-z0-9-]{0,30}", store):
        raise section.error(
            "a store with this name cannot be set up here.",
            "The name starts its URLs, so use lower-case letters, digits and `-`, and no known scheme.",
        )
    keys = _KEYS.get(store, _COMPATIBLE)
    if store not in _HAVE_AN_ENDPOINT:
        keys = {**keys, "endpoint": keys["endpoint"]._replace(is_required=True)}
    return Record(StoreSettings, keys).read(section, problems) or StoreSettings()


def _check_keys(fields: Fields, problems: Problems) -> None:
    if fields.given("access_key_variable") != fields.given("secret_key_variable"):
        problems.add(fields.whole.problem("`access_key_variable` and `secret_key_variable` go together."))
    for other in ("profile", "file"):
        fields.exclude("access_key_variable", other, problems)
    _check_one(fields, problems)


def _check_one(fields: Fields, problems: Problems) -> None:
    fields.exclude("key_variable", "sas_variable", problems)
    if not any(map(fields.given, fields.at)):
        problems.add(fields.whole.problem("it names no credentials."))


def _shared(credentials: Shape, url: Shape) -> dict[str, Key]:
    choice = Unquoted(f"{SAME}|{AMBIENT}", f"`{SAME}`, `{AMBIENT}` or `key: value` lines")
    return {
        "endpoint": Key(url, "It is the store's URL."),
        "node_endpoint": Key(url, "Its URL for nodes, if that is another."),
        "credentials": Key(credentials, "Yours, in place of the usual ones."),
        "node_credentials": Key(Either(text=choice, entries=credentials), "For nodes on other clouds."),
    }


_CREDENTIALS_KEYS = ("credentials", "node_credentials")
_ACCOUNT = matching("[a-z0-9]{3,24}", "a storage account's name: 3 to 24 lower-case letters and digits")
_HOST = r"https?://(?:[\w{}-]+(?:\.[\w{}-]+)*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?"
_URL = Unquoted(rf"{_HOST}/?", "a URL such as https://HOST:PORT, with no login or path")
_URL_WITH_PATH = Unquoted(rf"{_HOST}[\w{{}}/.-]*", "an http:// or https:// URL, with no login or query")
_VARIABLE = Key(Unquoted(VARIABLE_NAME, "the name of an environment variable"), "It holds the secret.")
_FILE = Key(TEXT, "A path, which starts at the config's folder.")
_ACCESS_KEYS = {
    "profile": Key(WORD, "A profile, as in ~/.aws/credentials."),
    "file": _FILE,
    "access_key_variable": _VARIABLE,
    "secret_key_variable": _VARIABLE,
}
_S3 = {
    **_shared(Record(Credentials, _ACCESS_KEYS, _check_keys), _URL),
    "region": Key(matching("[A-Za-z0-9_-]+", "a region's name"), "The region of the buckets."),
}
_COMPATIBLE = {
    **_S3,
    "provider": Key(matching("[A-Za-z0-9]+", "a provider of rclone's S3 backend"), "Whose server it is."),
    "path_style": Key(BOOLEAN, "A bucket's name goes in the path, and not in the host's name."),
}
_AZURE_SECRETS = {"key_variable": _VARIABLE, "sas_variable": _VARIABLE}
_KEYS = {
    "s3": _S3,
    "r2": {**_COMPATIBLE, "account_id": Key(matching("[0-9a-f]{32}", "32 hex digits"), "Cloudflare's.")},
    "oci": {**_S3, "namespace": Key(matching("[A-Za-z0-9_-]+", "a namespace"), "The tenancy's.")},
    "gcs": _shared(Record(Credentials, {"file": _FILE}, _check_one), _URL_WITH_PATH),
    "azure": _shared(Record(Credentials, _AZURE_SECRETS, _check_one), _URL_WITH_PATH),
}
