"""A Pulumi provider plugin that passes the engine's calls to a real Terraform provider."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc, status_pb2

from tests.rig.bridge import plans, values
from tests.rig.bridge.schemas import Schemas, installed_provider
from tests.rig.bridge.terraform import UNKNOWN, State, Terraform, TerraformError

_TIMEOUTS_KEY = "e2bfb730-ecaa-11e6-8f88-34363bc7c4c0"  # where Terraform's SDK keeps them in private state
_Diff = provider_pb2.DiffResponse


class Package(NamedTuple):
    """Where one of Pulumi's providers departs from the general rules."""

    name: str
    terraform_name: str
    irregular_types: dict
    name_inputs: dict
    forced_config: dict
    replaced_by: tuple


class Bridge(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, package, scratch):
        self._package, self._scratch = package, scratch
        self._program = installed_provider(self._package.terraform_name)
        self._schemas = Schemas(self._program)

    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version=importlib.metadata.version(f"pulumi_{self._package.name}"))

    def CheckConfig(self, request, context):
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(self, request, context):
        old, new = _decode(request.olds), _decode(request.news)
        changed = sorted(key for key in old | new if old.get(key) != new.get(key) and key[:2] != "__")
        return _Diff(
            changes=_Diff.DIFF_SOME if changed else _Diff.DIFF_NONE,
            diffs=changed,
            replaces=[key for key in changed if key in self._package.replaced_by],
        )

    def Configure(self, request, context):
        inputs = _decode(request.args) | self._package.forced_config
        self._terraform = Terraform(self._program, self._scratch)
        with _reporting(context):
            self._terraform.configure(values.provider_config(inputs, self._schemas["provider"]))
        # Without acceptSecrets, the engine unwraps secret inputs and marks their outputs itself.
        return provider_pb2.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request, context):
        return empty_pb2.Empty()  # what has begun runs to its end, so that its result reaches the state

    def Check(self, request, context):
        kind, shape = self._type_of(request)
        inputs = _decode(request.news)
        inputs |= self._automatic_name(request, inputs)
        try:
            self._terraform.validate(kind, values.to_terraform(inputs, shape))
        except TerraformError as error:
            return provider_pb2.CheckResponse(failures=[{"reason": reason} for reason in error.problems])
        return provider_pb2.CheckResponse(inputs=_encode(inputs))

    def Diff(self, request, context):
        kind, shape = self._type_of(request)
        prior, config = _state(request.olds, shape), _updated_config(request, shape)
        with _reporting(context):
            planned, replacing = self._plan(kind, shape, prior, config)
        detailed = {
            label: change + "_REPLACE" * plans.forces_replacement(path, replacing)
            for path, label, change in plans.changes(prior.value, planned.value, config, shape)
        }
        replaces = {label.partition(".")[0] for label in detailed if detailed[label].endswith("_REPLACE")}
        name, inputs = self._name_input(kind, shape), _decode(request.news)
        return _Diff(
            changes=_Diff.DIFF_SOME if detailed else _Diff.DIFF_NONE,
            diffs=sorted({label.partition(".")[0] for label in detailed}),
            replaces=sorted(replaces),
            detailedDiff={
                label: provider_pb2.PropertyDiff(kind=change) for label, change in detailed.items()
            },
            hasDetailedDiff=True,
            deleteBeforeReplace=bool(replaces)
            and name in inputs
            and name not in inputs.get("__defaults", ()),
        )

    def Create(self, request, context):
        _, shape = self._type_of(request)
        config = values.to_terraform(_decode(request.properties), shape)
        state = self._change(request, context, "create", State(), config, request.properties)
        resource_id = "" if request.preview else state.value["id"]
        return provider_pb2.CreateResponse(id=resource_id, properties=_outputs(state, shape))

    def Update(self, request, context):
        _, shape = self._type_of(request)
        prior, config = _state(request.olds, shape), _updated_config(request, shape)
        state = self._change(request, context, "update", prior, config, request.news)
        return provider_pb2.UpdateResponse(properties=_outputs(state, shape))

    def Read(self, request, context):
        kind, shape = self._type_of(request)
        known = "id" in request.properties
        with _reporting(context):
            prior = _state(request.properties, shape) if known else self._terraform.adopt(kind, request.id)
            state = self._terraform.read(kind, prior)
        if state.value is None:
            return provider_pb2.ReadResponse()
        outputs, fields = values.to_pulumi(state.value, shape), shape["fields"]
        if known:
            inputs = values.refreshed_inputs(_decode(request.inputs), outputs)
        else:
            settable = {values.pulumi_name(name, fields) for name in fields if fields[name]["settable"]}
            inputs = {key: value for key, value in outputs.items() if value and key in settable - {"id"}}
        return provider_pb2.ReadResponse(
            id=request.id, properties=_outputs(state, shape), inputs=_encode(inputs)
        )

    def Delete(self, request, context):
        kind, shape = self._type_of(request)
        prior = _state(request.properties, shape)
        with _reporting(context):
            self._terraform.apply(
                kind, prior, _with_timeout(prior, "delete", request)._replace(value=None), None
            )
        return empty_pb2.Empty()

    def _plan(self, kind, shape, prior, config):
        return self._terraform.plan(kind, prior, plans.propose(prior.value, config, shape), config)

    def _change(self, request, context, operation, prior, config, inputs):
        kind, shape = self._type_of(request)
        try:
            planned, _ = self._plan(kind, shape, prior, config)
            if request.preview:
                return planned
            return self._terraform.apply(kind, prior, _with_timeout(planned, operation, request), config)
        except TerraformError as error:
            if error.state and error.state.value and error.state.value["id"] not in (None, "", UNKNOWN):
                context.set_trailing_metadata([_partial_failure(error, shape, inputs)])
            context.abort(grpc.StatusCode.UNKNOWN, str(error))

    def _type_of(self, request):
        kind = terraform_type(request.urn.split("::")[2].rpartition("$")[2], self._package, self._schemas)
        return kind, self._schemas[kind]

    def _name_input(self, kind, shape):
        name, fields = self._package.name_inputs.get(kind, "name"), shape["fields"]
        return values.pulumi_name(name, fields) if fields.get(name, {}).get("settable") else None

    def _automatic_name(self, request, inputs):
        key = self._name_input(*self._type_of(request))
        if key is None or key in inputs or f"{key}Prefix" in inputs:
            return {}
        old, suffix = _decode(request.olds), hashlib.sha256(request.randomSeed).hexdigest()[:7]
        name = old[key] if key in old.get("__defaults", ()) else f"{request.urn.split('::')[3]}-{suffix}"
        return {key: name, "__defaults": [key]}


def terraform_type(token, package, schemas):
    _, module, name = token.split(":")
    prefix, name = package.terraform_name, re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
    regular = f"{prefix}_{module.partition('/')[0]}_{name}", f"{prefix}_{name}"
    return package.irregular_types.get(token) or next(kind for kind in regular if kind in schemas)


@contextlib.contextmanager
def _reporting(context):
    try:
        yield
    except TerraformError as error:
        context.abort(grpc.StatusCode.UNKNOWN, str(error))


def _partial_failure(error, shape, inputs):
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(error))
    status.details.add().Pack(
        provider_pb2.ErrorResourceInitFailed(
            id=error.state.value["id"],
            properties=_outputs(error.state, shape),
            inputs=inputs,
            reasons=error.problems,
        )
    )
    return "grpc-status-details-bin", status.SerializeToString()


def _with_timeout(state, operation, request):
    if not request.timeout:
        return state
    private = json.loads(state.private or "{}") or {}
    private.setdefault(_TIMEOUTS_KEY, {})[operation] = int(request.timeout * 1e9)
    return state._replace(private=json.dumps(private).encode())


def _updated_config(request, shape):
    inputs = values.keep_ignored(_decode(request.news), _decode(request.olds), request.ignoreChanges)
    return values.to_terraform(inputs, shape)


def _state(struct, shape):
    outputs = _decode(struct)
    return State(values.to_terraform(outputs, shape), outputs.get("__meta", "").encode())


def _outputs(state, shape):
    outputs = values.with_secrets(values.to_pulumi(state.value, shape), shape)
    return _encode({**outputs, "__meta": state.private.decode()})


def _decode(struct):
    return json_format.MessageToDict(struct)


def _encode(properties):
    return json_format.ParseDict(properties, struct_pb2.Struct())


def serve(provider):
    engine = os.getppid()
    server = grpc.server(ThreadPoolExecutor(64), options=[("grpc.so_reuseport", 0)])
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))  # how newer engines ask a plugin to leave
    print(port, flush=True)
    while os.getppid() == engine:
        time.sleep(0.02)
    os._exit(1)
