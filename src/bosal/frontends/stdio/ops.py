"""What each op does. `Ops.start` takes calls in the order of their lines, so each sees the effect of those above."""

import reprlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from bosal.api.loading import load
from bosal.api.model import Model
from bosal.api.session import Session
from bosal.errors import BosalError, InvalidRequest
from bosal.events import Completion, Timings, Token, Usage
from bosal.frontends.against import load_against
from bosal.frontends.stdio import forms
from bosal.frontends.stdio.calls import Call, Calls, Cancelled, Fields
from bosal.frontends.stdio.sessions import QUEUED_OPS, NoSession, Sessions
from bosal.frontends.wire import completion_fields, token_fields

INPUTS = {"generate": "prompt", "chat": "messages"}


class NoModel(BosalError):
    code = "no_model"


class Loaded:
    """A model, and the threads that wait on it. They keep its seats full, and further calls queue for a thread."""

    def __init__(self, name: str, download: bool, options: Fields, progress: Callable[[str], None]) -> None:
        self.model, self.options = load(name, download=download, progress=progress, **options), options
        info = self.model.info()
        self.threads = ThreadPoolExecutor(info["max_sequences"] + min(info["max_sequences"], info["max_queue"]))
        self.sessions = Sessions(self.model, self.threads)

    def close(self) -> None:
        """Lets the calls that were started on the model finish."""
        try:
            self.sessions.finish()
            self.threads.shutdown()
        finally:
            self.model.close()


class Ops:
    def __init__(self, calls: Calls, progress: Callable[[str], None]) -> None:
        self._calls, self._progress = calls, progress
        self._loaded: Loaded | None = None
        self._submitted = threading.Condition()
        self._uses: dict[Call, Any] = {}  # the grammar's name, for each call that has yet to look it up
        self._in_order: dict[str, Callable[[Fields], Fields]] = {
            "load": self.load,
            "unload": self.unload,
            "register": self._register,
            "info": self._info,
            "tokenize": self._tokenize,
            "detokenize": self._detokenize,
            "search_tokens": self._search_tokens,
            "session_open": lambda fields: self._current.sessions.open(fields),
            "session_fork": lambda fields: self._current.sessions.fork(fields),
            "session_close": lambda fields: self._current.sessions.close(fields),
        }
        self._concurrent: dict[str, Callable[[Loaded, Call], Fields]] = {
            "generate": self._generate,
            "chat": self._generate,
            "classify": self._classify,
            "perplexity": self._perplexity,
        }

    def start(self, call: Call) -> None:
        loaded = self._loaded
        if loaded and _needs_session(call):
            with suppress(NoSession):  # reported below
                session = loaded.sessions.find(call.fields.get("session"))
                work = self._later(call, partial(self._in_session, session, call))
                return loaded.sessions.enqueue(session, work, saves=call.op == "session_save")
        elif loaded and call.op in self._concurrent:
            loaded.threads.submit(self._later(call, partial(self._concurrent[call.op], loaded, call)))
            return None
        if call.claim():
            self._calls.answer(call, partial(self._run_in_order, call))
        return None

    def load(self, fields: Fields) -> Fields:
        """The old model stays unless the new one loads."""
        options = forms.keywords(forms.Load, fields)
        new = Loaded(options.pop("model"), options.pop("download", True), options, self._progress)
        old, self._loaded = self._loaded, new
        if old:
            old.close()
        return new.model.info()

    def unload(self, fields: Fields) -> Fields:
        forms.Nothing.model_validate(fields)
        old, self._loaded = self._loaded, None
        if old:
            old.close()
        return {}

    def interrupt(self) -> None:
        """Closes the model without waiting for any call."""
        if self._loaded:
            self._loaded.model.close()

    @property
    def _current(self) -> Loaded:
        if self._loaded is None:
            raise _no_model()
        return self._loaded

    @property
    def _model(self) -> Model:
        return self._current.model

    def _run_in_order(self, call: Call) -> Fields:
        if call.op in self._in_order:
            return self._in_order[call.op](call.fields)
        if _needs_session(call):
            self._current.sessions.find(call.fields.get("session"))
        if call.op in self._concurrent:
            raise _no_model()
        ops = ", ".join([*self._concurrent, "cancel", *self._in_order, *QUEUED_OPS])
        raise InvalidRequest(f"Unknown op {reprlib.repr(call.op)}. The ops are {ops}.")

    def _later(self, call: Call, work: Callable[[], Fields]) -> Callable[[], None]:
        """What another thread runs to answer the call."""

        def run() -> None:
            if call.claim():
                self._calls.answer(call, work)
            self._release_grammar(call)

        if "use" in call.fields:
            with self._submitted:
                self._uses[call] = call.fields["use"]
        return run

    def _in_session(self, session: Session, call: Call) -> Fields:
        return self._complete(session, call) if call.op in INPUTS else QUEUED_OPS[call.op](session, call.fields)

    def _release_grammar(self, call: Call) -> None:
        with self._submitted:
            self._uses.pop(call, None)
            self._submitted.notify()

    def _register(self, fields: Fields) -> Fields:
        keywords = forms.keywords(forms.Register, fields)
        with self._submitted:  # the calls above mean the name's earlier grammar
            self._submitted.wait_for(lambda: keywords["name"] not in self._uses.values())
        self._model.register(**keywords)
        return {"name": keywords["name"]}

    def _info(self, fields: Fields) -> Fields:
        form = forms.Info.model_validate(fields)
        if self._loaded is None:
            return {"loaded": False}
        return {"loaded": True, **self._model.info(form.context), "stats": self._model.stats()}

    def _tokenize(self, fields: Fields) -> Fields:
        return {"tokens": self._model.tokenize(**forms.keywords(forms.Tokenize, fields))}

    def _detokenize(self, fields: Fields) -> Fields:
        return {"text": self._model.detokenize(**forms.keywords(forms.Detokenize, fields))}

    def _search_tokens(self, fields: Fields) -> Fields:
        return {"tokens": self._model.search_tokens(**forms.keywords(forms.SearchTokens, fields))}

    def _generate(self, loaded: Loaded, call: Call) -> Fields:
        return self._complete(loaded.model, call)

    def _complete(self, target: Model | Session, call: Call) -> Fields:
        request = forms.Generate.model_validate(call.fields)
        if getattr(request, INPUTS[call.op]) is None:
            raise InvalidRequest("generate takes a prompt, and chat takes messages. Change the op or the field.")

        def emit(token: Token) -> None:
            self._calls.emit(call, "token", token_fields(token))

        with target.submit(request, request.stream and emit) as stream:
            self._release_grammar(call)
            call.stop = stream.cancel
            if call.cancelled:
                stream.cancel()
            return completion_fields(stream.result())

    def _classify(self, loaded: Loaded, call: Call) -> Fields:
        return {"probabilities": loaded.model.classify(**forms.keywords(forms.Classify, call.fields))}

    def _perplexity(self, loaded: Loaded, call: Call) -> Fields:
        def check_cancelled(done: int, total: int) -> None:
            if call.cancelled:
                raise Cancelled

        form = forms.Perplexity.model_validate(call.fields)
        with load_against(form.against, loaded.model, loaded.options, self._progress) as against:
            result = loaded.model.perplexity(form.text, window=form.window, against=against, progress=check_cancelled)
        return result.as_dict()


def never_started(call: Call) -> Fields:
    """How a call ends when it is cancelled while it waits."""
    if call.op not in INPUTS:
        raise Cancelled
    return completion_fields(Completion("", [], "cancelled", Usage(0, 0, 0), Timings(0.0, 0.0)))


def _needs_session(call: Call) -> bool:
    return call.op in QUEUED_OPS or (call.op in INPUTS and call.fields.get("session") is not None)


def _no_model() -> NoModel:
    return NoModel('No model is loaded. Send a "load" request first, or start with `bosal stdio MODEL`.')
