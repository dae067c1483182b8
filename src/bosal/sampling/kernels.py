"""The whole chain from a row of logits to a token, and the log-probabilities of a row.

A mask has one bit for each token, 32 to a word. `scores`, `ids`, `weights`, `spare` and `totals` are scratch.
"""

import math
from typing import Annotated

import numpy as np

from bosal.jit.control import loop, loop_while, when
from bosal.jit.kernel import Float, FloatArray, Int, IntArray, kernel
from bosal.jit.maths import lane_numbers, log, maximum
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import BOOL, F32, F64, I32, I64, U64
from bosal.jit.values import Value, constant, select
from bosal.sampling.selection import BLOCK, LANES, blocks, keep_best, lane_bits, largest, pad, weigh

NO_CANDIDATE = -1
NOT_A_NUMBER = -2

BIAS = np.dtype([("token", np.int32), ("bias", np.float32)])
# How often a token is in the repeat window, and in the output.
USES = np.dtype([("token", np.int32), ("recent", np.int32), ("generated", np.int32)])

DoubleArray = Annotated[Pointer, F64]


def scratch_arrays(width: int) -> dict[str, tuple[type[np.generic], int]]:
    """The type and the length of each, for rows of this many logits."""
    room = width + 2 * BLOCK
    floats = dict.fromkeys(("scores", "weights", "spare"), (np.float32, room))
    return {**floats, "ids": (np.int32, room), "totals": (np.float64, room // BLOCK)}


@kernel
def choose(
    *,
    logits: FloatArray,
    width: Int,
    mask: IntArray,
    biases: Annotated[Pointer, BIAS],
    bias_count: Int,
    uses: Annotated[Pointer, USES],
    use_count: Int,
    repeat_penalty: Float,
    frequency_penalty: Float,
    presence_penalty: Float,
    top_k: Int,
    top_p: Float,
    min_p: Float,
    temperature: Float,
    seed: Annotated[Value, U64],
    choice: Int,
    position: Int,
    attempt: Int,
    scores: FloatArray,
    ids: IntArray,
    weights: FloatArray,
    spare: FloatArray,
    totals: DoubleArray,
) -> Value:
    """The token, or NO_CANDIDATE, or NOT_A_NUMBER."""
    is_sound = _load(logits, width, mask, scores)
    with loop(bias_count) as i:
        scores[(biases + i)["token"]] += (biases + i)["bias"]
    with loop(use_count) as i:
        token, recent, generated = (uses + i)["token"], (uses + i)["recent"], (uses + i)["generated"]
        score = scores[token]
        score = select(recent > 0, select(score > 0, score / repeat_penalty, score * repeat_penalty), score)
        scores[token] = score - select(generated > 0, generated.to(F32) * frequency_penalty + presence_penalty, 0.0)

    best = largest(scores, width)
    result = Variable(select(is_sound & (best < math.inf), NO_CANDIDATE, NOT_A_NUMBER))
    can_choose = is_sound & (abs(best) < math.inf)
    is_greedy = (temperature < 1e-30) | top_k.equals(1) | top_p.equals(0)
    with when(can_choose & is_greedy):
        result.value = _first_equal(scores, best)
    with when(can_choose & ~is_greedy):
        _number(ids, width)
        count = Variable(width)
        with when((top_k > 0) & (top_k < width)):
            count.value = keep_best(scores, width, top_k.to(F64), width.to(F64), False, scores, ids, spare)
        with when(top_p < 1):
            total = weigh(scores, count.value, best, 1.0, -math.inf, weights, totals)
            pad(weights, count.value)
            count.value = keep_best(weights, count.value, top_p.to(F64) * total, total, True, scores, ids, spare)
        floor = select(min_p > 0, best + log(maximum(min_p, 1e-37)), -math.inf)
        total = weigh(scores, count.value, best, 1 / temperature, floor, weights, totals)
        result.value = ids[_draw(weights, totals, total * _uniform(seed, choice, position, attempt))]
    return result.value


@kernel
def survey(
    *,
    logits: FloatArray,
    width: Int,
    mask: IntArray,
    tokens: Int,
    top: Int,
    scores: FloatArray,
    ids: IntArray,
    weights: FloatArray,
    spare: FloatArray,
    totals: DoubleArray,
) -> Value:
    """Leaves the largest logit in totals[0], and Σ exp(logit − largest) in totals[1].

    The `top` best of the first `tokens` logits are left in `ids` and `scores`. Gives their number, or NOT_A_NUMBER.
    """
    is_sound = _load(logits, width, mask, scores)
    best = largest(scores, width)
    totals[1] = weigh(scores, width, best, 1.0, -math.inf, weights, totals)
    totals[0] = best.to(F64)
    result = Variable(select(is_sound & (best > -math.inf), 0, NOT_A_NUMBER))
    with when(result.value.equals(0) & (top > 0)):
        pad(scores, tokens)
        _number(ids, tokens)
        result.value = keep_best(scores, tokens, top.to(F64), tokens.to(F64), False, scores, ids, spare)
    return result.value


def _load(logits: Pointer, width: Value, mask: Pointer, scores: Pointer) -> Value:
    """Copies the logits, with −∞ for those masked out. False if any is NaN or +∞."""
    whole = width // BLOCK * BLOCK
    sound = Variable(constant(2**LANES - 1, I64))
    with blocks(logits, whole) as (first, vectors):
        word = mask[first // BLOCK]
        finite = constant(1, BOOL.vector(LANES))
        for index, vector in enumerate(vectors):
            bits = constant([1 << index * LANES + lane for lane in range(LANES)], I32)
            scores[first + index * LANES] = select((word & bits).equals(bits), vector, -math.inf)
            finite &= vector < math.inf
        sound.value &= lane_bits(finite)
    with loop(whole, width) as i:
        scores[i] = select((mask[i // BLOCK] >> i % BLOCK & 1).equals(1), logits[i], -math.inf)
        sound.value = select(logits[i] < math.inf, sound.value, 0)
    pad(scores, width)
    return sound.value.equals(2**LANES - 1)


def _number(ids: Pointer, count: Value) -> None:
    with loop(0, count, BLOCK) as first:
        ids[first] = first.to(I32) + lane_numbers(BLOCK)


def _first_equal(scores: Pointer, best: Value) -> Value:
    index = Variable(0)
    with loop_while(lambda: lane_bits(scores.load(index.value, LANES).equals(best)).equals(0)):
        index.value += LANES
    with loop_while(lambda: scores[index.value].differs(best)):
        index.value += 1
    return index.value


def _uniform(seed: Value, *counters: Value) -> Value:
    """A number in [0, 1) that depends on its arguments alone: SplitMix64's mixer takes them in one at a time."""
    state = constant(0, U64)
    for part in (seed, *counters):
        state = state + part.view(U64) + 0x9E3779B97F4A7C15
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
        state = (state ^ state >> 27) * 0x94D049BB133111EB
        state ^= state >> 31
    return (state >> 12).view(I64).to(F64) * 2.0**-52


def _draw(weights: Pointer, totals: Pointer, point: Value) -> Value:
    """The candidate whose stretch of the running total holds `point`. However sums round, its weight is not 0."""
    block, total = Variable(0), Variable(constant(0, F64))
    with loop_while(lambda: totals[block.value] <= point):
        total.value = totals[block.value]
        block.value += 1
    chosen = Variable(0)
    with loop(block.value * BLOCK, (block.value + 1) * BLOCK) as i:
        chosen.value = select((weights[i] > 0) & (total.value <= point), i, chosen.value)
        total.value += weights[i].to(F64)
    return chosen.value
