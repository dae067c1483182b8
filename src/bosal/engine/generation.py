"""A sequence that samples its next tokens, and turns them into events."""

import time
from collections.abc import Callable

from bosal.engine.sequence import Sequence
from bosal.errors import BosalError
from bosal.events import Completion, Done, Failed, FinishReason, Logprob, Timings, Token, Usage
from bosal.plan.ops import Floats
from bosal.request import Request
from bosal.sampling.sampler import Sampler
from bosal.text.chat.reader import Piece, ReplyReader
from bosal.text.detokenizer import Detokenizer
from bosal.text.stops import StopFinder

# A chat template may rewrite the last few tokens of a prompt in the next turn, so a checkpoint stands before them.
PROMPT_TAIL = 16

OnEnd = Callable[[Done | Failed], None]
OnToken = Callable[[Token], None]


class Generation(Sequence):
    """Generates at most `max_tokens`."""

    def __init__(
        self,
        prompt: list[int],
        options: Request,
        max_tokens: int,
        sampler: Sampler,
        detokenizer: Detokenizer,
        reader: ReplyReader | None,
        on_end: OnEnd,
        on_token: OnToken | None,
    ) -> None:
        super().__init__(prompt, len(prompt) - 1 if max_tokens else len(prompt), options.reuse_prefix)
        self.checkpoint_at.add(len(prompt) - PROMPT_TAIL)
        self.speculate, self.end = options.speculate, len(prompt) + max_tokens
        self._sampler, self._detokenizer, self._reader = sampler, detokenizer, reader
        self._stops = StopFinder(options.stop)
        self._on_end, self._on_token = on_end, on_token
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._logprobs: list[Logprob] | None = None if options.logprobs is None else []
        self._first_token_at: float | None = None
        self._prompt_logprobs: list[Logprob] | None = None
        if options.prompt_logprobs:
            self.logits_from, self._prompt_logprobs = 0, [Logprob(prompt[0], 0.0)]

    def forced(self) -> list[int] | None:
        return self._sampler.forced()

    def consume(self, logits: Floats) -> bool:
        if self._prompt_logprobs and self.logits_from < self.prompt_length:
            logits = self._score_prompt(logits, self._prompt_logprobs)
        if not len(logits):
            return self.prefilled == self.end
        token, logprob = self._sampler.sample(logits[0])
        self._sampler.accept(token)
        self.tokens.append(token)
        self.logits_from += 1
        if self._first_token_at is None:
            self._first_token_at = time.perf_counter()

        piece = self._detokenizer.push(token)
        text, reasoning, calls = self._reader.push(token, piece) if self._reader else (piece, "", ())
        text = self._stops.push(text)
        last = self._sampler.finished or len(self.tokens) == self.end
        if last and not self._stops.stopped:
            rest = self._flush()
            text, reasoning, calls = text + rest.text, reasoning + rest.reasoning, calls + rest.tool_calls

        self._text.append(text)
        if reasoning:
            self._reasoning.append(reasoning)
        if logprob is not None and self._logprobs is not None:
            self._logprobs.append(logprob)
        if self._on_token:
            self._on_token(Token(token, text, reasoning, calls, logprob))
        return last or self._stops.stopped

    def finish(self, cancelled: bool) -> None:
        text, tokens = "".join(self._text), self.tokens[self.prompt_length :]
        calls = list(self._reader.tool_calls) if self._reader else []
        reason: FinishReason = "length"
        if cancelled:
            reason = "cancelled"
        elif self._stops.stopped or self._sampler.finished:
            reason = "tool_calls" if calls else "stop"
        now = time.perf_counter()
        first_token_at = self._first_token_at or now
        completion = Completion(
            text=text,
            tokens=tokens,
            finish_reason=reason,
            usage=Usage(self.prompt_length, self.cached_tokens, len(tokens), self.drafted_tokens, self.accepted_tokens),
            timings=Timings(first_token_at - (self.started or now), now - first_token_at),
            parsed=self._sampler.parsed(text) if reason == "stop" and not self._stops.stopped else None,
            reasoning="".join(self._reasoning) or None,
            tool_calls=calls,
            logprobs=self._logprobs,
            prompt_logprobs=self._prompt_logprobs,
        )
        self._on_end(Done(completion))

    def fail(self, error: BosalError) -> None:
        self._on_end(Failed(error))

    def _score_prompt(self, logits: Floats, scored: list[Logprob]) -> Floats:
        """Takes the rows that predict the prompt's own tokens, and returns any that is left to sample from."""
        known = self.tokens[self.logits_from + 1 : self.logits_from + 1 + len(logits)]
        scored += map(self._sampler.logprob, logits, known)
        self.logits_from += len(known)
        return logits[len(known) :] if self.end > self.prompt_length else logits[:0]

    def _flush(self) -> Piece:
        """All that the stages still hold back."""
        held = self._detokenizer.flush()
        rest = self._reader.flush(held) if self._reader else Piece(held)
        return rest._replace(text=self._stops.push(rest.text) + self._stops.flush())
