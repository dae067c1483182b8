"""One thread reads ahead, so that a cancel gets past the requests that wait. The main thread starts calls in order."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import BinaryIO, NoReturn

from bosal.errors import BosalError
from bosal.frontends.stdio import forms
from bosal.frontends.stdio.calls import Call, Calls, DuplicateId, Fields
from bosal.frontends.stdio.lines import read_calls
from bosal.frontends.stdio.ops import Ops, never_started


class Server:
    def __init__(self, source: BinaryIO, output: BinaryIO, progress: Callable[[str], None]) -> None:
        self._source = source
        self._calls = Calls(output, self._abort)
        self._ops = Ops(self._calls, progress)
        self._ordered: SimpleQueue[Call | None] = SimpleQueue()
        # The reader never writes: a client may send everything before it reads anything.
        self._replies = ThreadPoolExecutor(1)
        self._failure: BaseException | None = None

    def serve(self, load: Fields | None = None) -> None:
        """Returns once the input has ended and every request is answered. `load` names a model to start with."""
        if load:
            self._ops.load(load)
        threading.Thread(target=self._read, name="bosal-stdin", daemon=True).start()
        try:
            while (call := self._ordered.get()) and not self._failure:
                self._ops.start(call)
            self._ops.unload({})
        except KeyboardInterrupt as interrupt:
            self._abort(interrupt)
            self._ops.interrupt()
            raise
        self._replies.shutdown()
        self._calls.close()
        if self._failure:
            raise self._failure

    def _abort(self, failure: BaseException) -> None:
        if self._failure is None:
            self._failure = failure
            self._calls.cancel_all()
            self._ordered.put(None)

    def _read(self) -> None:
        try:
            for call, refusal in read_calls(self._source):
                if not self._calls.admit(call):
                    refusal = DuplicateId(f"The id {call.id!r} belongs to a request that is under way. Use another.")
                if refusal:
                    self._reply(call, partial(_raise, refusal))
                elif call.op == "cancel":
                    self._cancel(call)
                else:
                    self._ordered.put(call)
        except Exception as error:
            self._abort(error)
        self._ordered.put(None)

    def _cancel(self, call: Call) -> None:
        try:
            target = self._calls.find(forms.Cancel.model_validate(call.fields).target)
        except BosalError as error:
            return self._reply(call, partial(_raise, error))
        if target and target is not call:
            target.cancel()
            self._reply(target, partial(never_started, target))
        return self._reply(call, lambda: {"found": target not in (None, call)})

    def _reply(self, call: Call, work: Callable[[], Fields]) -> None:
        if call.claim():
            self._replies.submit(self._calls.answer, call, work)


def _raise(error: BosalError) -> NoReturn:
    raise error
