"""The protocol between client, gateway and daemons: frames of JSON, each with optional raw bytes.

A request carries the protocol version `v` and an `op`. It is answered by any number of frames marked
`more`, then by one that is not. A refusal is `{"error": CODE, "message": TEXT}`.
"""

from __future__ import annotations

import json
import struct
from typing import Any, Callable, Dict

VERSION = 2
# Between daemons. An upgrade can reach node 0 alone, in the middle of a job, so this one only gains fields.
PEER_VERSION = 1
# A login script may print anything before the agent starts, so the client reads up to this line.
GREETING = b"\n--skyiac-agent--\n"
HEADER = struct.Struct("!II")
NOT_ALL_ENDED = "not all processes were ended"  # in the note of a job that was to have none left
# How the note starts, of a job that failed for one of these reasons.
TAKEN_DOWN, STOPPED, TIME_IS_UP = (
    "the cluster was taken down",
    "the node was stopped",
    "it reached its time limit",
)

# A frame's start has the first byte of its JSON too, which tells a frame from stray text at once.
START_SIZE = HEADER.size + 1
_LARGEST_READ = 2**24

Message = Dict[str, Any]


class Garbled(ConnectionError):
    """Nothing after it can be read either, so it counts as a broken connection."""

    def __init__(self) -> None:
        super().__init__("something else than the agent's frames came over it")


class Refusal(Exception):
    """A request that the agent will not carry out. `code` is for programs, the text for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def as_reply(self) -> Message:
        return {"error": self.code, "message": str(self)}


def request(op: str, **fields: Any) -> Message:
    return {"v": VERSION, "op": op, **fields}


def check_version(message: Message, spoken: int = VERSION) -> None:
    if message.get("v") != spoken:
        cause = ", and needs a newer skyiac" * (message.get("v", 0) < spoken)
        raise Refusal("version", f"the agent speaks protocol {spoken}, not {message.get('v')}{cause}")


def raise_refusal(reply: Message) -> None:
    if "error" in reply:
        raise Refusal(reply["error"], reply["message"])


def pack(message: Message, payload: bytes = b"") -> bytes:
    # ASCII-only JSON carries the surrogates that stand for bytes which are not UTF-8.
    text = json.dumps(message, separators=(",", ":")).encode("ascii")
    return HEADER.pack(len(text), len(payload)) + text + payload


def read_frame(receive: Callable[[int], bytes]) -> tuple[Message, bytes]:
    text_size, payload_size = sizes_after(_read_exactly(receive, START_SIZE))
    return message_in(_read_exactly(receive, text_size)), _read_exactly(receive, payload_size)


def sizes_after(start: bytes) -> tuple[int, int]:
    """Of the rest of the JSON, and of the payload."""
    text_size, payload_size = HEADER.unpack_from(start)
    if not text_size or not start.endswith(b"{"):
        raise Garbled
    return text_size - 1, payload_size


def message_in(rest: bytes) -> Message:
    try:
        message: Message = json.loads("{" + rest.decode("ascii"))
    except (ValueError, RecursionError):
        raise Garbled from None
    return message


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _read_exactly(receive: Callable[[int], bytes], size: int) -> bytes:
    parts = []
    while size:
        part = receive(min(size, _LARGEST_READ))
        if not part:
            raise EOFError("the connection was closed")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
