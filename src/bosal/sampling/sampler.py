"""One request's sampler: grammar, bias and bans, penalties, top-k, top-p, min-p, temperature, draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bosal.errors import InvalidRequest
from bosal.events import Logprob
from bosal.request import Options
from bosal.sampling.bans import Bans
from bosal.sampling.bias import Bias
from bosal.sampling.chain import Chain, Floats
from bosal.sampling.kernels import NO_CANDIDATE
from bosal.sampling.penalties import Uses
from bosal.sampling.reasoning import Reasoning
from bosal.sampling.vocabulary import Mask, Vocabulary

if TYPE_CHECKING:
    from bosal.sampling.structure.matcher import Matcher

# How many tokens may be drawn and turned down at one position, for leading to a dead end.
MAX_ATTEMPTS = 256


class Sampler:
    """`sample` changes nothing and `accept` advances everything, so a token that is not accepted leaves no trace."""

    def __init__(
        self,
        chain: Chain,
        vocabulary: Vocabulary,
        options: Options,
        prompt: Sequence[int],
        choice: int,
        bias: Bias,
        bans: Bans | None,
        matcher: "Matcher | None",
        reasoning: Reasoning | None,
    ) -> None:
        self._chain, self._vocabulary, self._options = chain, vocabulary, options
        self._bias, self._bans, self._matcher, self._reasoning = bias, bans, matcher, reasoning
        self._call = chain.bind(options, choice)
        self._unbanned = vocabulary.everything & ~vocabulary.mask(bias.banned_tokens)
        self._ban_state = b""
        self._position = 0
        self._uses = None
        if options.repeat_penalty != 1 or options.frequency_penalty or options.presence_penalty:
            self._uses = Uses(prompt, options.repeat_window, vocabulary.width)
            self._call.set(uses=self._uses.table)
        self.finished = False

    def sample(self, logits: Floats) -> tuple[int, Logprob | None]:
        reasoning = self._reasoning
        token = reasoning.forced[0] if reasoning and reasoning.forced else self._choose(logits)
        return token, None if self._options.logprobs is None else self.logprob(logits, token)

    def logprob(self, logits: Floats, token: int) -> Logprob:
        return self._chain.logprob(logits, token, self._options.logprobs or 0)

    def accept(self, token: int) -> None:
        is_end = self._vocabulary.check(token) in self._vocabulary.end_tokens
        is_reasoning = self._reasoning is not None and self._reasoning.accept(token)
        if self._matcher is None:
            self.finished = is_end and not self._options.ignore_eos
        elif not is_reasoning:
            self.finished = self._matcher.accept(token)
        self._position += 1
        self._bias.accept(token)
        if self._bans:
            self._ban_state = self._bans.advance(self._ban_state, self._vocabulary.pieces[token])
        if self._uses:
            self._uses.accept(token)

    def forced(self) -> list[int] | None:
        """A guess of the tokens that the structure, or the end of reasoning, forces next. None without either."""
        reasoning = self._reasoning
        if reasoning and (reasoning.forced or reasoning.is_open or not self._matcher):
            return list(reasoning.forced)
        return self._matcher.forced() if self._matcher else None

    def parsed(self, text: str) -> Any:
        """The value of finished output under `json_schema`: JSON data, or an instance of the Pydantic model."""
        schema = self._options.json_schema
        if schema is None or not self.finished or not text.strip():  # a reply of tool calls has no text
            return None
        from bosal.sampling.structure.schema import parse_output

        return parse_output(schema, text)

    def _choose(self, logits: Floats) -> int:
        allowed, biases = self._allowed(), self._bias.table
        self._call.set(biases=biases, bias_count=len(biases), position=self._position)
        if self._uses:
            self._call.set(use_count=len(self._uses.rows))
        for attempt in range(MAX_ATTEMPTS):
            self._call.set(mask=allowed, attempt=attempt)
            token = self._chain.choose(self._call, logits)
            if token == NO_CANDIDATE:
                break
            if self._matcher is None or not self._is_dead_end(self._matcher, token):
                return token
            allowed = allowed & ~self._vocabulary.mask([token])
        raise InvalidRequest(
            f"No token is left at position {self._position} of the output: the structure, ban and logit_bias "
            "together rule out every one. Loosen one of them."
        )

    def _allowed(self) -> Mask:
        vocabulary, reasoning = self._vocabulary, self._reasoning
        allowed = self._unbanned
        if self._bans:
            allowed = allowed & self._bans.allowed(self._ban_state)
        if self._matcher is None:
            return allowed
        if reasoning and reasoning.is_open:
            return allowed & ~vocabulary.ends  # the answer is still to come
        structured = self._matcher.allowed()
        if self._bias.banned_tokens and not (structured & self._unbanned).any():
            structured = self._matcher.respelt()
        if reasoning and reasoning.may_open:
            structured = structured | vocabulary.mask(reasoning.markers.opening[:1])
        allowed = allowed & structured
        if self._options.ignore_eos and (going_on := allowed & ~vocabulary.ends).any():
            return going_on
        return allowed

    def _is_dead_end(self, matcher: "Matcher", token: int) -> bool:
        if reasoning := self._reasoning:
            if reasoning.is_open:
                return reasoning.overshoots(token)
            if reasoning.may_open and token == reasoning.markers.opening[0]:
                return False
        return self._bans is not None and matcher.leads_to_ban(token, self._bans, self._ban_state)
