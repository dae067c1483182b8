"""Carries events from the engine's thread to a reader, which may be a thread or a coroutine."""

import contextlib
import sys
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")

# On Windows, Ctrl-C does not end a wait for a lock: its handler runs only once the wait is over.
_LONGEST_WAIT = 0.1 if sys.platform == "win32" else None


class Mailbox(Generic[Item]):
    """`put` never waits, so a slow reader holds up nobody else. There is one reader at a time."""

    def __init__(self) -> None:
        self._items: SimpleQueue[Item] = SimpleQueue()
        self._wake: Callable[[], object] | None = None
        self.empty = self._items.empty
        self.watcher: Callable[[Item], object] | None = None

    def put(self, item: Item) -> None:
        self._items.put(item)
        if (watcher := self.watcher) is not None:
            watcher(item)
        if (wake := self._wake) is not None:
            with contextlib.suppress(RuntimeError):  # the reader's event loop has closed
                wake()

    def get(self, timeout: float | None = None) -> Item:
        """Raises Empty after `timeout` seconds."""
        while True:
            try:
                return self._items.get(timeout=_LONGEST_WAIT if timeout is None else timeout)
            except Empty:
                if timeout is not None:
                    raise

    async def async_get(self) -> Item:
        while self._items.empty():
            await self._arrival()
        return self._items.get()

    async def _arrival(self) -> None:
        import asyncio

        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        try:
            if self._items.empty():
                await arrived.wait()
        finally:
            self._wake = None
