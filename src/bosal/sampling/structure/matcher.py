"""One request's place in its grammar."""

import numpy as np
from llguidance import LLMatcher

from bosal.errors import InvalidRequest
from bosal.sampling.bans import Bans
from bosal.sampling.vocabulary import Mask, Vocabulary, holds

# Looking ahead for a ban gives up, and trusts the token, after this many forks or at one with more ways to go on.
MAX_FORKS = 64
MAX_WAYS = 24
MAX_FORCED_BYTES = 128  # also more than a draft can hold


def problem_of(matcher: LLMatcher) -> str:
    problem = matcher.get_error().replace("<non-verbose/>", "").partition("<backtrace>")[0].strip()
    # llguidance asserts some of its limits, such as that of 65,000 rules.
    return f"it is beyond what llguidance can handle ({problem})" if problem.startswith("panic") else problem


class Matcher:
    def __init__(self, matcher: LLMatcher, vocabulary: Vocabulary, names_tokens: bool, forces: bool) -> None:
        """Unless the grammar `names_tokens`, no control token fits it, not even a negated pattern.

        Unless it `forces`, text that must follow is not worked out ahead.
        """
        self._forces = forces
        self._matcher, self._vocabulary, self._names_tokens = matcher, vocabulary, names_tokens
        self._mask = vocabulary.mask(())
        self._address, self._size = self._mask.ctypes.data, 4 * (vocabulary.size // 32 + 1)
        self._fitting = vocabulary.everything if names_tokens else ~vocabulary.silent | vocabulary.ends
        # Asking for forced bytes changes a matcher, so a scout that follows behind is asked instead.
        self._scout: LLMatcher | None = None
        self._unscouted: list[int] = []

    def copy(self) -> "Matcher":
        return Matcher(self._matcher.deep_copy(), self._vocabulary, self._names_tokens, self._forces)

    def allowed(self) -> Mask:
        """Valid until the next call. It has the end tokens only where the text so far is complete."""
        self._matcher.unsafe_compute_mask_ptr(self._address, self._size)
        self._check()
        self._mask &= self._fitting
        return self._mask

    def respelt(self) -> Mask:
        """Every token that starts the text that must come next. `allowed` may hold only the usual one."""
        ahead = self._matcher.deep_copy().compute_ff_bytes() if self._forces else b""
        text, by_piece = ahead.partition(b"\xff")[0][:MAX_FORCED_BYTES], self._vocabulary.by_piece
        return self._vocabulary.mask(by_piece[text[:end]] for end in range(len(text) + 1) if text[:end] in by_piece)

    def accept(self, token: int) -> bool:
        """Whether the output is now complete, and nothing may follow."""
        if not self._matcher.is_stopped():
            self._matcher.consume_token(token)
            if self._scout:
                self._unscouted.append(token)
        self._check()
        return self._matcher.is_stopped()

    def forced(self) -> list[int]:
        """The usual tokens of the text that must come next. The model may still spell it with others."""
        if not self._forces:
            return []
        if self._scout is None:
            self._scout = self._matcher.deep_copy()
        self._scout.consume_tokens(self._unscouted)
        self._unscouted.clear()
        text = self._scout.compute_ff_bytes()[:MAX_FORCED_BYTES].partition(b"\xff")[0]
        return self._vocabulary.spell_start(text.decode(errors="ignore").encode()) if text else []

    def leads_to_ban(self, token: int, bans: Bans, state: bytes) -> bool:
        """Whether every way to go on after an allowed token is sure to write a banned phrase."""
        vocabulary = self._vocabulary
        if token in vocabulary.end_tokens:
            return False
        pending = [(self._matcher, [token], state)]
        for _ in range(MAX_FORKS):
            if not pending:
                return True
            earlier, tokens, state = pending.pop()
            matcher = earlier.deep_copy()
            matcher.consume_tokens(tokens)
            ahead = matcher.compute_ff_bytes() if self._forces else b""
            forced = vocabulary.bytewise(ahead.partition(b"\xff")[0][:MAX_FORCED_BYTES])
            text = b"".join(vocabulary.pieces[each] for each in tokens + forced)
            if bans.occur_in(state + text):
                continue
            if len(forced) == MAX_FORCED_BYTES:
                return False
            matcher.consume_tokens(forced)
            if matcher.is_error() or matcher.is_accepting():
                return False
            mask = np.frombuffer(matcher.compute_bitmask(), np.uint32)
            ways = [each for each in vocabulary.byte_tokens if holds(mask, each)]
            if not 0 < len(ways) <= MAX_WAYS or (mask & vocabulary.silent[: len(mask)]).any():
                return False
            pending += [(matcher, [way], bans.advance(state, text)) for way in ways]
        return not pending

    def _check(self) -> None:
        """llguidance raises nothing: it stays in its error state, and there allows only the end tokens."""
        if self._matcher.is_error():
            raise InvalidRequest(
                f"The structure could not be followed further: {problem_of(self._matcher)[:500]}. "
                "Simplify it, above all where it is ambiguous or recursive on the right."
            )
