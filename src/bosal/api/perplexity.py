"""How well a model predicts a text, and how far its predictions lie from another model's."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bosal.api.runner import Runner
from bosal.engine.sequence import ScoreJob
from bosal.errors import InvalidRequest
from bosal.plan.ops import Floats

DEFAULT_WINDOW = 2048
SLICE = 128  # rows of logits in memory at once


class Perplexity(float):
    """The perplexity as a number, with more figures as attributes. The last three need another model."""

    tokens: int
    against_perplexity: float | None = None
    kl_divergence: float | None = None  # mean KL(other ‖ this), in nats
    top_agreement: float | None = None

    @classmethod
    def from_means(cls, tokens: int, means: list[float]) -> Self:
        result = cls(np.exp(means[0]))
        result.tokens = tokens
        if means[1:]:
            result.against_perplexity = float(np.exp(means[1]))
            result.kl_divergence, result.top_agreement = means[2:]
        return result

    def as_dict(self) -> dict[str, float]:
        return {"perplexity": float(self), **vars(self)}


def measure(
    runner: Runner, text: str, window: int | None, against: Runner | None, progress: Callable[[int, int], None] | None
) -> Perplexity:
    vocabulary, runners = runner.vocabulary, [runner, against] if against else [runner]
    longest = min(each.capacity for each in runners)
    window = min(DEFAULT_WINDOW, longest) if window is None else window
    if type(window) is not int or not 1 <= window <= longest:
        raise InvalidRequest(f"Invalid window {window!r}: expected 1 to {longest} tokens, which is the context.")
    tokens = vocabulary.tokenize(text)
    if against and (against.vocabulary.width != vocabulary.width or against.vocabulary.tokenize(text) != tokens):
        raise InvalidRequest("The two models have different vocabularies. Compare models that share a tokenizer.")
    tokens = vocabulary.start + tokens
    if (total := len(tokens) - 1) < 1:
        raise InvalidRequest("The text is too short to predict any of it. Give at least two tokens.")

    figures: list[tuple[float, ...]] = []
    for first in range(0, total, window):
        inputs = tokens[first : min(first + window, total)]
        inputs[: len(vocabulary.start)] = vocabulary.start
        for slices in zip(*(_logit_slices(each, inputs) for each in runners), strict=True):
            targets = tokens[len(figures) + 1 : len(figures) + 1 + len(slices[0])]
            columns = [-runner.samplers.score(logits, targets) for logits in slices]
            if against:
                columns += list(np.transpose(list(map(_compare, *slices))))
            figures += zip(*columns, strict=True)
            if progress:
                progress(len(figures), total)
    return Perplexity.from_means(total, np.mean(figures, axis=0).tolist())


def _logit_slices(runner: Runner, tokens: list[int]) -> Iterator[Floats]:
    """Each slice finds the ones before it in the cache, and the last clears them away."""
    for first in range(0, len(tokens), SLICE):
        end = first + SLICE
        ((_, logits),) = runner.score([ScoreJob(tokens[:end], first, keep_cache=end < len(tokens))])
        yield logits


def _compare(logits: Floats, other_logits: Floats) -> tuple[float, bool]:
    ours, theirs = log_softmax(logits), log_softmax(other_logits)
    return (np.exp(theirs) * (theirs - ours)).sum(), ours.argmax() == theirs.argmax()


def log_softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64)
    shifted -= shifted.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
