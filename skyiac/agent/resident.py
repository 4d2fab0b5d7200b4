"""A program that the node keeps running, also after a reboot, for as long as a file says that it has work.

The node does not count as idle meanwhile.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
from typing import Callable

from . import layout, wire
from .streams import Stream

_FORMAT = 1
_SETTING = "resident.json"
_LOOK_SECONDS = 1
_LOOKS_A_START = 30


class Resident:
    def __init__(self, keep_awake: Callable[[], None]) -> None:
        self._keep_awake = keep_awake
        self._setting: wire.Message = layout.read_json(_SETTING, {})
        self._told = asyncio.Event()

    async def set(self, request: wire.Message, stream: Stream) -> wire.Message:
        """The script starts the program unless it runs, and returns. Both it and the file are in the home."""
        self._setting = {"version": _FORMAT, "script": request["script"], "wanted": request["wanted"]}
        layout.write_json(_SETTING, self._setting)
        os.sync()  # it must hold after a power cut
        self._told.set()
        return {}

    async def run_forever(self) -> None:
        if not self._setting:
            await self._told.wait()
        home, looks = os.environ["HOME"], 0
        while True:
            if os.path.exists(os.path.join(home, self._setting["wanted"])):
                self._keep_awake()
                if looks % _LOOKS_A_START == 0:
                    with contextlib.suppress(OSError):
                        command = ["sh", "-c", 'sh -c "$0" &', self._setting["script"]]
                        subprocess.run(command, cwd=home, stdin=subprocess.DEVNULL, start_new_session=True)
                looks += 1
            await asyncio.sleep(_LOOK_SECONDS)
