"""Sending logs while they are being written."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from typing import Any, Iterator

from . import layout, libc
from .streams import Stream

_CHUNK_BYTES = 1 << 20
_IN_MODIFY = 0x2
# How long half a line is held back, so that another rank's output does not land in the middle of it.
_HALF_LINE_SECONDS = 0.2


async def send(
    stream: Stream, job_key: str, offsets: dict[int, int], until: asyncio.Future[Any] | None
) -> None:
    """Send each rank's log from its offset: what is there now, and with `until`, all up to that moment."""
    cursors = [_Cursor(layout.log_path(job_key, rank), rank, offset) for rank, offset in offsets.items()]
    wake = asyncio.Event()
    if until is not None:
        until.add_done_callback(lambda _: wake.set())
        with _watch(layout.job_folder(job_key), wake) as watching:
            while not until.done():
                wake.clear()
                held = [await cursor.send(stream, whole_lines=len(cursors) > 1) for cursor in cursors]
                with contextlib.suppress(asyncio.TimeoutError):
                    timeout = _HALF_LINE_SECONDS if any(held) or not watching else None
                    await asyncio.wait_for(wake.wait(), timeout)
    for cursor in cursors:
        await cursor.send(stream, whole_lines=False)


def offset_of_last_lines(path: str, lines: int) -> int:
    end = layout.file_size(path)
    if lines == 0 or end == 0:
        return 0
    with open(path, "rb") as log:
        end -= 1  # a final newline ends the last line and does not start another
        while end > 0:
            start = max(0, end - _CHUNK_BYTES)
            block = os.pread(log.fileno(), end - start, start)
            position = len(block)
            while position >= 0:
                position = block.rfind(b"\n", 0, position)
                if position >= 0:
                    lines -= 1
                    if lines == 0:
                        return start + position + 1
            end = start
    return 0


class _Cursor:
    def __init__(self, path: str, rank: int, offset: int) -> None:
        self.path = path
        self.rank = rank
        self.offset = offset
        self.held_since: float | None = None

    async def send(self, stream: Stream, whole_lines: bool) -> bool:
        """Send what has been written so far. Returns whether half a line was held back."""
        end = layout.file_size(self.path)
        while self.offset < end:
            with open(self.path, "rb") as log:
                data = os.pread(log.fileno(), min(_CHUNK_BYTES, end - self.offset), self.offset)
            if whole_lines and self.offset + len(data) == end:
                data = data[: data.rfind(b"\n") + 1] or self._release(data)
            if not data:
                return True
            self.held_since = None
            self.offset += len(data)
            await stream.send({"more": True, "rank": self.rank, "offset": self.offset}, data)
        return False

    def _release(self, half_line: bytes) -> bytes:
        self.held_since = self.held_since or time.monotonic()
        return half_line if time.monotonic() - self.held_since >= _HALF_LINE_SECONDS else b""


@contextlib.contextmanager
def _watch(folder: str, wake: asyncio.Event) -> Iterator[bool]:
    """Set `wake` when a file in the folder is written. Yields False if the user is out of inotify watches."""
    with contextlib.ExitStack() as cleanup:
        try:
            os.makedirs(folder, exist_ok=True)
            events = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            cleanup.callback(os.close, events)
            libc.call("inotify_add_watch", events, folder, _IN_MODIFY)
        except OSError:
            watching = False
        else:
            watching = True

            def written() -> None:
                os.read(events, 65536)
                wake.set()

            loop = asyncio.get_running_loop()
            loop.add_reader(events, written)
            cleanup.callback(loop.remove_reader, events)
        yield watching
