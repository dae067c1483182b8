"""A loaded model. Calls from any number of threads are safe, and share forward passes."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bosal.api.classify import classify
from bosal.api.memory import cache_memory
from bosal.api.perplexity import Perplexity, measure
from bosal.api.runner import Runner, Streaming
from bosal.api.stream import Stream
from bosal.engine.loop import Stats
from bosal.engine.sequence import ScoreJob
from bosal.errors import BosalError, InvalidRequest
from bosal.events import Completion
from bosal.plan.demand import Demand, demand
from bosal.plan.ops import Floats
from bosal.request import Options, Request, checked_text
from bosal.text.chat.messages import Messages

if TYPE_CHECKING:
    from bosal.api.session import Session
    from bosal.backends.cpu.backend import CpuBackend
    from bosal.backends.cpu.limits import Limits

Prompt = str | Iterable[int]


def _checked_requests(requests: Iterable[Request]) -> Iterator[Request]:
    if isinstance(requests, Request) or not isinstance(requests, Iterable):
        raise InvalidRequest(f"Expected a list of requests, not {type(requests).__name__}. For one, call submit.")
    for request in requests:
        if not isinstance(request, Request):
            raise InvalidRequest(f"Expected a bosal.Request, not {type(request).__name__}. Use bosal.Request(...).")
        yield request


class Model:
    """`bosal.load` makes one. `options` are the fields of `bosal.request.Options`."""

    def __init__(self, runner: Runner, info: dict[str, Any], cpu: "CpuBackend | None") -> None:
        self._runner, self._info, self._cpu = runner, info, cpu
        self.name: str = info["name"]
        self.path = Path(info["path"])
        self.context = runner.context
        self.tokenizer = runner.vocabulary.tokenizer
        self.tokenize = runner.vocabulary.tokenize
        self.detokenize = runner.vocabulary.detokenize
        self.search_tokens = runner.vocabulary.search_tokens

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continues a text or token ids, with no template."""
        return self.submit(Request.model_validate(options | {"prompt": prompt}), streaming=False).result()

    def chat(self, messages: Messages, **options: Any) -> Completion:
        """Answers a text, or a conversation in OpenAI's form."""
        return self.submit(Request.model_validate(options | {"messages": messages}), streaming=False).result()

    def stream(self, prompt: Prompt | None = None, *, messages: Messages | None = None, **options: Any) -> Stream:
        return self.submit(Request.model_validate(options | {"prompt": prompt, "messages": messages}))

    def session(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        system: str | None = None,
        messages: Messages | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> "Session":
        """Resumes the conversation in a file, or starts one, perhaps from a system prompt and earlier messages."""
        from bosal.api.session import Session

        self._runner.engine.check_open()
        if path is None:
            earlier = () if messages is None else messages
            return Session(self._runner, system, earlier, {} if metadata is None else metadata)
        if (system, messages, metadata) != (None, None, None):
            raise InvalidRequest("A session file has its own system prompt, messages and metadata. Give only the path.")
        return Session.load(self._runner, path)

    def generate_many(self, prompts: Iterable[Prompt], **options: Any) -> list[Completion]:
        """What `generate` gives for each prompt, in order. Every prompt is checked before any runs."""
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            raise InvalidRequest("generate_many takes a list of prompts. For a single one, call generate.")
        shared = Request.model_validate(options | {"prompt": [0]})
        requests = []
        for index, prompt in enumerate(prompts):
            try:
                tokens = self._runner.fitting(self._runner.vocabulary.raw_prompt(prompt))
            except InvalidRequest as error:
                raise type(error)(f"prompts[{index}]: {error}") from None
            requests.append(shared.model_copy(update={"prompt": tuple(tokens)}))
        completions = {}
        with closing(self._runner.complete(requests)) as results:
            for index, result in results:
                if isinstance(result, BosalError):
                    raise result
                completions[index] = result
        return [completions[index] for index in range(len(requests))]

    def submit(self, request: Request, streaming: Streaming = True) -> Stream:
        """Starts a request, or refuses it at once. Unless `streaming`, the terminal event is the only one.

        `streaming` may be a function that takes each `Token` in the stream's place. The engine's thread calls it, so it
        must be quick.
        """
        return self.submit_together([request], streaming)[0]

    def submit_together(self, requests: Iterable[Request], streaming: Streaming = True) -> list[Stream]:
        """Starts all of the requests, or none."""
        return self._runner.streams(_checked_requests(requests), streaming)

    def complete_many(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion | BosalError]]:
        """Each request's index and outcome, as they finish. Requests are drawn only as there is room for them."""
        return self._runner.complete(_checked_requests(requests))

    def register(self, name: str, **structure: Any) -> None:
        """Compiles a `grammar`, `json_schema`, `regex` or `choices`, which later requests name with `use`."""
        self._runner.register(checked_text(name), Options(**structure))

    def classify(
        self, text: str, labels: Sequence[str], question: str | None = None, calibrate: bool = True
    ) -> dict[str, float]:
        """A probability for each label. `calibrate` divides out what the model would answer without a text."""
        return classify(self._runner, text, labels, question, calibrate)

    def logits(self, tokens: Iterable[int]) -> Floats:
        """[len(tokens), vocabulary]: row i predicts the token after `tokens[i]`."""
        ((_, logits),) = self._runner.score([ScoreJob(self._runner.vocabulary.ids(tokens), 0, reuse_prefix=False)])
        return logits

    def perplexity(
        self,
        text: str,
        *,
        window: int | None = None,
        against: "Model | None" = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Perplexity:
        """Reads the text in windows, and predicts each token once. `progress` gets the tokens done and their total."""
        if against is not None and not isinstance(against, Model):
            raise InvalidRequest("against takes a loaded model. Pass what bosal.load returns.")
        return measure(self._runner, text, window, against._runner if against else None, progress)

    def info(self, context: int | None = None) -> dict[str, Any]:
        """What `bosal.info` tells about the file, and how the model was loaded. `context` is for `cache_memory`."""
        memory = self._cache_memory if context is None else cache_memory(self._runner.origin.file, context)
        return copy.deepcopy(self._info | memory)

    def stats(self) -> Stats:
        return self._runner.engine.stats()

    def profile(self, on: bool = True) -> None:
        """Starts or stops timing each kind of op."""
        self._profiler().profile(on)

    def op_seconds(self) -> dict[str, float]:
        return self._profiler().op_seconds()

    def limits(self) -> "Limits":
        """Measures this machine's memory bandwidth and multiply rate on as many threads as the model has."""
        from bosal.backends.cpu.limits import Probe

        return Probe(self._info["threads"]).measure()

    def demand(self, tokens: int, logit_rows: int) -> Demand:
        """The weights that a step over this many tokens must read, and the multiplications that it must do."""
        return demand(self._runner.origin.plan, tokens, logit_rows)

    def close(self) -> None:
        """Cancels the requests that are under way, and frees the weights and the cache."""
        self._runner.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<bosal.Model {self.name!r}, context {self.context}>"

    @cached_property
    def _cache_memory(self) -> dict[str, Any]:
        return cache_memory(self._runner.origin.file, self.context)

    def _profiler(self) -> "CpuBackend":
        self._runner.engine.check_open()
        if self._cpu is None:
            raise InvalidRequest("The reference back end keeps no timings. Load the model without backend=.")
        return self._cpu
