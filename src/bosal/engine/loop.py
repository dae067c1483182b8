"""The engine's thread. It alone touches the scheduler, the cache and the back end; others send it messages."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from bosal.backends.base import Backend
from bosal.cache.budget import Budget
from bosal.cache.manager import CacheManager
from bosal.engine.batching import Batcher
from bosal.engine.scheduler import Scheduler
from bosal.engine.sequence import Sequence
from bosal.engine.speculation import Speculator
from bosal.errors import BosalError, ModelClosed, QueueFull, as_bosal_error

Result = TypeVar("Result")


@dataclass(frozen=True)
class Stats:
    running: int
    queued: int
    pages_used: int  # by running sequences
    pages_cached: int  # kept for reuse
    pages_total: int
    requests: int  # this and the next three count requests that have ended
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    steps: int
    preemptions: int


class Engine:
    def __init__(self, backend: Backend, budget: Budget, max_sequences: int, max_queue: int) -> None:
        self.backend = backend
        self.cache = CacheManager(backend, budget)
        self.max_sequences = min(max_sequences, self.cache.seats, backend.max_rows, backend.max_logit_rows)
        self.max_queue = max_queue
        self.scheduler = Scheduler(self.cache, self.max_sequences)
        self.speculator: Speculator | None = None
        self.on_close: Callable[[], object] | None = None  # runs after the last step, if there was any work
        self._close_failure: Exception | None = None
        self._batcher = Batcher()
        # Finalizers cancel and close from any thread at any moment, which SimpleQueue and RLock allow.
        self._inbox: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._submitted = self._ended = self._steps = 0
        self._prompt_tokens = self._cached_tokens = self._completion_tokens = 0

    def submit(self, sequences: list[Sequence], bounded: bool = True) -> None:
        """All enter before the same step, or none do. A caller that limits itself need not be `bounded`."""
        with self._lock:
            self.check_open()
            if bounded and self._submitted - self._ended + len(sequences) > self.max_sequences + self.max_queue:
                raise QueueFull(
                    f"The queue is full: {self.max_sequences} requests may run and {self.max_queue} may wait. "
                    "Try again later, or raise max_queue."
                )
            self._submitted += len(sequences)
            self._send(partial(self.scheduler.waiting.extend, sequences))

    def cancel(self, sequence: Sequence) -> None:
        if not sequence.ended:
            self._inbox.put(partial(self._cancel, sequence))

    def call(self, work: Callable[[], Result]) -> Result:
        """Runs `work` between two steps, on the engine's thread, and gives what it returns or raises."""
        future: Future[Result] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        self._send(run)
        return future.result()

    def _send(self, message: Callable[[], object]) -> None:
        with self._lock:
            self.check_open()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="bosal-engine", daemon=True)
                self._thread.start()
            self._inbox.put(message)

    def check_open(self) -> None:
        if self._closed:
            raise ModelClosed("The model has been closed. Load it again to use it.")

    def close(self) -> None:
        """Cancels every request after the current step, and frees the back end."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._inbox.put(None)
                if self._thread is None:
                    self.backend.close()
        if self._thread not in (None, threading.current_thread()):
            self._thread.join()
            failure, self._close_failure = self._close_failure, None
            if failure:
                raise failure

    def stats(self) -> Stats:
        running, cached = len(self.scheduler.running), len(self.cache.idle)
        return Stats(
            running=running,
            queued=max(0, self._submitted - self._ended - running),
            pages_used=max(0, self.cache.pages.used - cached),
            pages_cached=cached,
            pages_total=self.cache.pages.size,
            requests=self._ended,
            prompt_tokens=self._prompt_tokens,
            cached_tokens=self._cached_tokens,
            completion_tokens=self._completion_tokens,
            steps=self._steps,
            preemptions=self.scheduler.preemptions,
        )

    def _run(self) -> None:
        scheduler, failure = self.scheduler, None
        try:
            while self._receive():
                self._step()
        except BaseException as error:  # the books are in doubt, so the engine stops, but nobody is left waiting
            failure = as_bosal_error(error)
            self.close()
            while not self._inbox.empty():
                if message := self._inbox.get():
                    message()
        for sequence in [*scheduler.running, *scheduler.waiting]:
            self._report(sequence, failure, cancelled=True)
        scheduler.running.clear()
        scheduler.waiting.clear()
        self.backend.close()
        try:
            if self.on_close:
                self.on_close()
        except Exception as error:
            self._close_failure = error

    def _receive(self) -> bool:
        """Acts on messages, and sleeps until there is work. False once the engine is closed."""
        while not (self._inbox.empty() and (self.scheduler.running or self.scheduler.waiting)):
            if (message := self._inbox.get()) is None:
                return False
            message()
            del message  # it would keep a sequence alive while the engine sleeps
        return True

    def _step(self) -> None:
        work, speculator = self.scheduler.schedule(), self.speculator
        drafts = speculator.draft(work) if speculator else None
        batch, logit_ends = self._batcher.build(work, drafts, self.cache.version)
        self._steps += 1
        began = time.perf_counter()
        try:
            logits = self.backend.run(batch)
        except Exception as error:
            for sequence, _, _ in work:
                self._end(sequence, as_bosal_error(error), keep_cache=False)
            return
        if speculator:
            speculator.observe(len(batch.tokens), time.perf_counter() - began)
        first = 0
        for seat, ((sequence, lease, count), end) in enumerate(zip(work, logit_ends, strict=True)):
            self.scheduler.commit(sequence, lease, count)
            try:
                if speculator and drafts and drafts[seat]:
                    done = speculator.verify(sequence, lease, drafts[seat], logits[first:end])
                else:
                    done = sequence.consume(logits[first:end])
                failure = None
            except Exception as error:
                done, failure = True, as_bosal_error(error)
            if done:
                self._end(sequence, failure)
            first = end

    def _cancel(self, sequence: Sequence) -> None:
        if not sequence.ended and (sequence.lease or sequence in self.scheduler.waiting):
            self._end(sequence, cancelled=True)

    def _end(
        self, sequence: Sequence, failure: BosalError | None = None, cancelled: bool = False, keep_cache: bool = True
    ) -> None:
        self.scheduler.remove(sequence, keep_cache and sequence.keep_cache)
        self._report(sequence, failure, cancelled)

    def _report(self, sequence: Sequence, failure: BosalError | None, cancelled: bool) -> None:
        sequence.ended = True
        self._ended += 1
        if self.speculator:
            self.speculator.finish(sequence)
        self._prompt_tokens += sequence.prefilled
        self._cached_tokens += sequence.cached_tokens
        self._completion_tokens += len(sequence.tokens) - sequence.prompt_length
        if failure is None:
            try:
                return sequence.finish(cancelled)
            except Exception as error:
                failure = as_bosal_error(error)
        return sequence.fail(failure)
