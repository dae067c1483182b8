"""Turns requests into sequences, in the caller's thread, and hands them to the engine."""

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

from bosal.api.memory import remedy
from bosal.api.origin import Origin
from bosal.api.stream import Stream, outcome
from bosal.api.vocabulary import Vocabulary
from bosal.engine.generation import PROMPT_TAIL, Generation, OnEnd, OnToken
from bosal.engine.loop import Engine
from bosal.engine.mailbox import Mailbox
from bosal.engine.sequence import ScoreJob, Scoring, Sequence
from bosal.engine.speculation import Speculator
from bosal.errors import BosalError, ContextExceeded, InvalidRequest, ModelClosed
from bosal.events import Completion, Done, Event, Failed
from bosal.plan.batch import PAGE
from bosal.plan.ops import Floats
from bosal.request import STRUCTURES, LoadOptions, Options, Request
from bosal.sampling.samplers import Samplers
from bosal.text.chat import ChatFormat
from bosal.text.chat.trimming import prepare_within
from bosal.text.detokenizer import Detokenizer

MAX_GRAMMARS = 1024

Streaming = bool | OnToken
Job = TypeVar("Job")
Result = TypeVar("Result")


class Runner:
    """A model and its open streams share one, and the engine closes when the last of them is dropped."""

    def __init__(
        self, engine: Engine, origin: Origin, vocabulary: Vocabulary, context: int, settings: LoadOptions
    ) -> None:
        self.engine = engine
        self.settings = settings
        self.origin = origin
        self.metadata = origin.metadata
        self.vocabulary = vocabulary
        self.context = context
        self.capacity = min(context, engine.cache.budget.pages * PAGE)
        self.samplers = Samplers(vocabulary.tokenizer, vocabulary.width)
        self._grammars: dict[str, dict[str, object]] = {}
        self._start_speculating()
        weakref.finalize(self, engine.close)  # at exit too, so that no step runs while the interpreter is torn down

    @cached_property
    def chat_format(self) -> ChatFormat:
        return ChatFormat(self.metadata, self.vocabulary.tokenizer)

    def register(self, name: str, options: Options) -> None:
        given = options.model_fields_set
        if len(given) != 1 or not given <= set(STRUCTURES) - {"use"}:
            raise InvalidRequest("Register exactly one of grammar, json_schema, regex and choices.")
        if name not in self._grammars and len(self._grammars) >= MAX_GRAMMARS:
            raise InvalidRequest(f"{MAX_GRAMMARS} grammars are registered, which is the limit. Reuse a name.")
        self.samplers.check(options)
        self._grammars[name] = {structure: getattr(options, structure) for structure in STRUCTURES}

    def fitting(self, tokens: list[int]) -> list[int]:
        if not tokens:
            raise InvalidRequest("The prompt is empty. Give some text, or at least one token id.")
        if len(tokens) > self.context:
            raise ContextExceeded(
                f"The prompt has {len(tokens)} tokens, and the context is {self.context}. "
                "Shorten the prompt, or load the model with a larger context. A long chat can set trim_history."
            )
        if len(tokens) > self.capacity:
            budget = self.engine.cache.budget
            raise ContextExceeded(
                f"The prompt has {len(tokens)} tokens, and the cache's budget of {budget.bytes:,} bytes holds "
                f"{self.capacity}. {remedy(self.origin.plan, len(tokens) + 1, budget, self.settings.max_sequences)}"
            )
        return tokens

    def streams(
        self, requests: Iterable[Request], streaming: Streaming, before_end: OnEnd | None = None
    ) -> list[Stream]:
        """The engine's thread tells `before_end` of each terminal event before its stream gets it."""
        sequences: list[Sequence] = []
        streams = []
        for request in requests:
            mailbox: Mailbox[Event] = Mailbox()
            on_token = streaming if callable(streaming) else mailbox.put if streaming else None
            sequences.append(sequence := self._generation(request, mailbox.put, on_token, before_end))
            sequence.interactive = True
            streams.append(Stream(sequence, mailbox, self._cancel))
        self.engine.submit(sequences)
        return streams

    def complete(self, requests: Iterable[Request]) -> Generator[tuple[int, Completion | BosalError]]:
        def prepare(request: Request, report: Callable[[Completion | BosalError], None]) -> Sequence:
            return self._generation(request, lambda event: report(outcome(event)), None)

        return self._feed(requests, prepare)

    def score(self, jobs: Iterable[ScoreJob]) -> Iterator[tuple[int, Floats]]:
        """Each job's index and logits, as they finish."""

        def prepare(job: ScoreJob, report: Callable[[Floats | BosalError], None]) -> Sequence:
            self.fitting(job.tokens)
            return Scoring(job, report)

        for index, logits in self._feed(jobs, prepare):
            if isinstance(logits, BosalError):
                raise logits
            yield index, logits

    def _start_speculating(self) -> None:
        engine, settings, static, history = self.engine, self.settings, None, None
        if settings.ngrams or settings.ngram_history:
            from bosal.sampling.drafting import storage

            identity = storage.Identity.of(self.metadata)
            if settings.ngrams:
                static = storage.open_table(settings.ngrams, identity)
            if settings.ngram_history:
                path = settings.ngram_history.absolute()
                history = storage.open_history(path, identity)
                engine.on_close = partial(storage.save_table, path, history, identity)
        vocabulary = min(self.vocabulary.width, self.vocabulary.tokenizer.size)
        engine.speculator = Speculator(engine.cache, engine.max_sequences, vocabulary, static, history)

    def _cancel(self, sequence: Sequence) -> None:
        """A stream holds this method, and so keeps the runner alive."""
        self.engine.cancel(sequence)

    def _generation(
        self, request: Request, on_end: OnEnd, on_token: OnToken | None, before_end: OnEnd | None = None
    ) -> Generation:
        self.engine.check_open()
        if request.use is not None:
            if request.use not in self._grammars:
                raise InvalidRequest(f"No grammar is registered as {request.use!r}. Register it first.")
            request = request.model_copy(update=self._grammars[request.use])
        chat, dropped = None, 0
        if request.prompt is not None:
            tokens = self.fitting(self.vocabulary.raw_prompt(request.prompt))
        else:
            chat, dropped = prepare_within(self.chat_format, request.messages or (), request, self.capacity)
            tokens = self.fitting(self.vocabulary.ids(chat.tokens))
        structured = any(getattr(request, name) is not None for name in STRUCTURES)  # so a leading space is meant
        room = self.capacity - len(tokens)

        def end(event: Done | Failed) -> None:
            if dropped and isinstance(event, Done):
                event = Done(replace(event.completion, dropped_messages=dropped))
            if before_end:
                before_end(event)
            on_end(event)

        generation = Generation(
            tokens,
            request,
            max_tokens=room if request.max_tokens is None else min(room, request.max_tokens),
            sampler=self.samplers.create(request, tokens, chat=chat, choice=request.choice),
            detokenizer=Detokenizer(self.vocabulary.tokenizer, continuing=chat is None or chat.continues or structured),
            reader=chat.reader() if chat else None,
            on_end=end,
            on_token=on_token,
        )
        if chat:
            generation.checkpoint_at.add(len(tokens) - chat.instruction_tokens - PROMPT_TAIL)
        return generation

    def _feed(
        self, jobs: Iterable[Job], prepare: Callable[[Job, Callable[[Result | BosalError], None]], Sequence]
    ) -> Generator[tuple[int, Result | BosalError]]:
        """Runs any number of jobs with only enough in the engine to keep its seats full. Leaving cancels the rest."""
        results: Mailbox[tuple[int, Result | BosalError]] = Mailbox()
        numbered = enumerate(jobs)
        active: dict[int, Sequence | None] = {}

        def report(index: int, result: Result | BosalError) -> None:
            results.put((index, result))

        try:
            while True:
                entering = []
                for index, job in islice(numbered, 2 * self.engine.max_sequences - len(active)):
                    try:
                        active[index] = sequence = prepare(job, partial(report, index))
                        entering.append(sequence)
                    except ModelClosed:
                        raise
                    except BosalError as error:
                        active[index] = None
                        report(index, error)
                if entering:
                    self.engine.submit(entering, bounded=False)
                if not active:
                    return
                index, result = results.get()
                del active[index]
                yield index, result
        finally:
            for abandoned in filter(None, active.values()):
                self.engine.cancel(abandoned)
