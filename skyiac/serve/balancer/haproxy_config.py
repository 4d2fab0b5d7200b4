"""HAProxy's configuration, and the commands that change it as it runs. For 2.4 and later.

Replicas take turns in a fixed number of slots, since 2.4 cannot add and delete servers for good. What HAProxy
cannot decide goes to the built-in proxy, which answers it or hands it back through the frontend `back`.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from skyiac.serve.balancer import headers, limits
from skyiac.serve.balancer.choosing import BUCKETS
from skyiac.serve.balancer.plane import Settings

CONFIG, TLS, BUILTIN_SOCKET = "haproxy.cfg", "tls.pem", "builtin.sock"
_KEYS, _OWNERS, _SCRIPT = "keys.acl", "owners.map", "headers.lua"
_UNUSUAL = (*headers.HOP_BY_HOP, "connection")
_MOST_WEIGHT = 256
_LONGEST_MILLISECONDS = 2**31 - 1

# While `proc.detour` is set, every request passes the built-in proxy. HAProxy sets it when a replica hangs
# up, so that the next request waits until that one is out. Its own `observe` would take one out for a 500.
_START_DETOUR = "%[var(proc.detour),or(1),set-var(proc.detour),bytes(1)]"  # adds nothing to its text
END_DETOUR = "set var proc.detour int(0)"
# Not a soft stop, after which it takes no orders about servers. Each client's next reply closes.
RETIRE = ("set var proc.detour int(2)", "set maxconn frontend endpoint 0", "set maxconn frontend back 0")

# Every rule costs every message time, so `allow` spares the usual one all that have nothing to do for it.
_TEMPLATE = """\
global
    nbthread 1
    maxconn {connections}
    stats socket fd@{control} level admin
    stats timeout 1d
    tune.bufsize {head_bytes}
    tune.maxrewrite 1024
    tune.http.maxhdr {header_count}
    # With few requests at a time, their buffers stay in HAProxy's cache and in the CPU's.
    tune.maxpollevents 24
    set-var proc.detour int(0)
    lua-load {script}

defaults
    mode http
    option abortonclose
    option http-ignore-probes
    option http-no-delay
    timeout connect {connect}
    timeout queue {hold}
    timeout client {stream}
    timeout server {stream}
    timeout tunnel {stream}
    timeout http-request {client_idle}
    http-error status 502 content-type text/plain string "{no_reply}\\n"
    http-error status 503 content-type text/plain string "No replica is free.\\n" hdr retry-after {retry}
    http-error status 504 content-type text/plain string "The replica was silent for too long.\\n"

frontend endpoint
    bind fd@{endpoint}{tls}
    option disable-h2-upgrade
    # `lower` makes text of the address, once for all its requests.
    tcp-request session set-var(sess.client) src,lower
    acl detour var(proc.detour) -m int gt 0
    {keys}
    http-request return status 405 if METH_CONNECT
    http-request add-header via "%[req.ver] {via}"
    http-request add-header x-forwarded-for %[var(sess.client)]
    http-request add-header x-forwarded-proto {scheme}
    # The client's own headers are those before the last Via.
    http-request allow unless {{ req.hdr_names -m reg '(^|,)({unusual_in_request}),(.*,)?via,' }}
    acl has_options req.fhdr(connection) -m found
    http-request lua.request if has_options || {{ req.fhdr_cnt(x-forwarded-for) gt 1 }}
    http-request del-header upgrade unless has_options
    {drop_from_request}
    http-request set-header x-forwarded-proto {scheme}
    use_backend builtin if detour || {{ nbsrv(replicas) eq 0 }} || {{ path {metrics} }}
    default_backend replicas

frontend back
    bind fd@{back}
    use_backend builtin if {{ nbsrv(replicas) eq 0 }}
    default_backend replicas

backend builtin
    timeout server {hold_and_stream}
    timeout tunnel {hold_and_stream}
    http-response set-header connection close if {{ var(proc.detour) -m int ge 2 }} !{{ status lt 200 }}
    server builtin unix@{builtin}

backend replicas
    balance {balance}
    http-reuse always
    retries {retries}
    retry-on conn-failure empty-response
    option redispatch 1
    http-request deny deny_status 503 if {{ queue ge {max_waiting} }} {{ be_conn_free le 0 }}
    http-request disable-l7-retry unless {{ method {idempotent} }}
    {affinity}
    http-response allow unless {{ res.hdr_names -m reg '(^|,)({unusual_in_reply})(,|$)' }}
    http-response lua.reply if {{ res.fhdr(connection) -m found }}
    {drop_from_reply}
    http-error status 502 content-type text/plain lf-string "{no_reply}{start_detour}\\n"
    server builtin unix@{builtin} disabled
    {servers}
"""
# Only Lua can delete a header by a name that another holds. HAProxy has taken out `close` and `keep-alive`.
_LUA = """\
local essential = {%s}
local last_line_is_ours = {req = {["via"] = true, ["x-forwarded-for"] = true}, res = {}}

local function joined(lines)
    return lines and table.concat(lines, ", ", 0, #lines) or ""
end

local function drop_named(http, side, fields, may_upgrade)
    local upgrades = false
    for name in joined(fields["connection"]):lower():gmatch("[^,%%s]+") do
        if name == "upgrade" and may_upgrade then
            upgrades = true
        elseif last_line_is_ours[side][name] then
            http:req_set_header(name, fields[name][#fields[name]])
        elseif not essential[name] then
            http[side .. "_del_header"](http, name)
        end
    end
    http[side .. "_del_header"](http, "connection")
    if upgrades then http[side .. "_add_header"](http, "connection", "upgrade") end
end

core.register_action("request", {"http-req"}, function(txn)
    local fields = txn.http:req_get_headers()
    drop_named(txn.http, "req", fields, joined(fields["upgrade"]):lower() == "websocket")
    txn.http:req_set_header("x-forwarded-for", joined(txn.http:req_get_headers()["x-forwarded-for"]))
end)

core.register_action("reply", {"http-res"}, function(txn)
    drop_named(txn.http, "res", txn.http:res_get_headers(), txn.f:status() == 101)
end)
"""


class Slot(NamedTuple):
    port: int = 0  # 0 while it is free
    weight: int = 1
    is_on: bool = False


class Layout(NamedTuple):
    slots: Sequence[Slot]
    owners: Sequence[int] = ()  # the slot of each bucket, for header_affinity


class Descriptors(NamedTuple):
    """Of the listening sockets that it inherits."""

    endpoint: int
    back: int
    control: int


def files(settings: Settings, layout: Layout, sockets: Descriptors, connections: int) -> dict[str, str]:
    limit = settings.max_in_flight_per_replica
    # Each turn of the purge halves the idle connections, so that all are gone before a replica closes one.
    servers = [
        f"server s{number} 127.0.0.1:{slot.port or 1} weight {slot.weight} maxconn {limit}"
        f" pool-purge-delay {_time(limits.REPLICA_IDLE_SECONDS / 10)}{'' if slot.is_on else ' disabled'}"
        for number, slot in enumerate(layout.slots)
    ]
    config = _TEMPLATE.format(
        **sockets._asdict(),
        connections=connections,
        head_bytes=limits.HEAD_BYTES,
        header_count=limits.HEADER_COUNT + 1,
        script=_SCRIPT,
        connect=_time(settings.connect_timeout_seconds),
        hold=_time(settings.hold_seconds),
        stream=_time(settings.stream_timeout_seconds),
        hold_and_stream=_time(settings.hold_seconds + settings.stream_timeout_seconds + 1),
        client_idle=_time(limits.CLIENT_IDLE_SECONDS),
        retry=limits.RETRY_AFTER_SECONDS,
        tls=f" ssl crt {TLS} ssl-min-ver TLSv1.2 alpn http/1.1" if settings.tls_file else "",
        scheme="https" if settings.tls_file else "http",
        keys=_lines(_key_rules() if settings.key_digests else []),
        drop_from_request=_lines([f"http-request del-header {name}" for name in headers.HOP_BY_HOP]),
        drop_from_reply=_lines([f"http-response del-header {name}" for name in headers.HOP_BY_HOP]),
        unusual_in_request="|".join([*_UNUSUAL, "upgrade", "x-forwarded-for", "x-forwarded-proto"]),
        unusual_in_reply="|".join(_UNUSUAL),
        no_reply="The replica gave no whole reply.",
        start_detour=_START_DETOUR,
        via=headers.VIA,
        metrics=limits.METRICS_PATH,
        builtin=BUILTIN_SOCKET,
        balance="roundrobin" if settings.policy == "round_robin" else "leastconn",
        retries=limits.RETRIES,
        max_waiting=settings.max_waiting,
        idempotent=" ".join(limits.IDEMPOTENT),
        affinity=_lines(_affinity_rules(settings, len(layout.slots)) if layout.owners else []),
        servers=_lines(servers),
    )
    essential = (*headers.ESSENTIAL, "transfer-encoding")
    return {
        CONFIG: config,
        _SCRIPT: _LUA % ", ".join(f'["{name}"] = true' for name in essential),
        _KEYS: "".join(f"{digest.upper()}\n" for digest in settings.key_digests),
        _OWNERS: "".join(f"{bucket} s{slot}\n" for bucket, slot in enumerate(layout.owners)),
    }


def commands(before: Layout, after: Layout) -> list[str]:
    """A slot is free for a while between two replicas. New ones come first, so that one is always there."""
    coming, going = [], []
    for number, (old, new) in enumerate(zip(before.slots, after.slots, strict=True)):
        server = f"server replicas/s{number}"
        if new.port and new.port != old.port:
            coming.append(f"set {server} addr 127.0.0.1 port {new.port}")
        if new.weight != old.weight:
            coming.append(f"set {server} weight {new.weight}")
        if new.is_on and not old.is_on:
            coming.append(f"set {server} state ready")
        if old.is_on and not new.is_on:
            going.append(f"set {server} state maint")
        if old.port and not new.port:
            going.append(f"shutdown sessions {server}")
    moves = [
        f"set map {_OWNERS} {bucket} s{new}"
        for bucket, (old, new) in enumerate(zip(before.owners, after.owners, strict=True))
        if old != new
    ]
    if going and not any(slot.is_on for slot in after.slots):
        # A server that comes up takes the queue, and this one holds or refuses what was in it.
        going += [f"set server replicas/builtin state {state}" for state in ("ready", "maint")]
    return coming + moves + going


def weight(capacity: float, most: float) -> int:
    return max(1, round(_MOST_WEIGHT * capacity / most))


def _key_rules() -> list[str]:
    return [
        'acl is_bearer req.fhdr(authorization,1) -i -m beg "bearer "',
        f"acl has_token \"req.fhdr(authorization,1),bytes(7),ltrim(' '),sha2(256),hex\" -m str -f {_KEYS}",
        f"acl has_key req.fhdr(x-api-key,1),sha2(256),hex -m str -f {_KEYS}",
        'http-request return status 401 content-type text/plain string "A valid API key is needed.\\n"'
        " hdr www-authenticate Bearer unless detour || is_bearer has_token || has_key",
    ]


def _affinity_rules(settings: Settings, slots: int) -> list[str]:
    """The buckets are ours and not `balance hdr`, which knows neither least load nor a full server."""
    session = f"req.fhdr({_argument(settings.affinity_header)},1)"
    return [
        f"http-request set-var(txn.slot) {session},crc32,mod({BUCKETS}),map({_OWNERS})"
        f" if {{ {session} -m len gt 0 }}",
        *(
            f"use-server s{number} if {{ var(txn.slot) -m str s{number} }}"
            f" {{ srv_conn(s{number}) lt {settings.max_in_flight_per_replica} }}"
            for number in range(slots)
        ),
    ]


def _argument(name: str) -> str:
    """A header's name is read twice: as a word of the file, and then as an argument, where `'` quotes."""
    return re.sub(r"[^A-Za-z0-9-]", lambda found: f"\\x{ord(found[0]):02x}", name.replace("'", "\\'"))


def _time(seconds: float) -> str:
    """0 would mean for ever."""
    return f"{max(1, math.ceil(min(seconds * 1000, _LONGEST_MILLISECONDS)))}ms"


def _lines(lines: Sequence[str]) -> str:
    return "\n    ".join(lines)
