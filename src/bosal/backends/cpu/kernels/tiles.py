"""The inner loops of a product. A tile is a few panels by a few tokens, with a vector of sums for each pair.

Integer sums are exact, and every tile adds its floats in the order of the columns, so a result does not depend on
which tile computed it.
"""

from dataclasses import dataclass

from bosal.backends.cpu.formats.base import PART, Block, CodeFormat, FloatFormat, Format
from bosal.backends.cpu.kernels.panels import Factors, streams_of
from bosal.jit.control import loop
from bosal.jit.emitter import current_target
from bosal.jit.maths import ceil_div, fma
from bosal.jit.memory import Pointer, Variable
from bosal.jit.targets.portable import MIDDLE
from bosal.jit.types import F32, I64
from bosal.jit.values import Index, Value, convert

_CACHE_LINE = 64
_LOOK_AHEAD = 8192  # bytes, over all of a thread's streams

Totals = dict[tuple[int, int], Variable]  # by panel and token


@dataclass
class Unit:
    """Panel p has `blocks` blocks, from `first + p × stride` on."""

    format: Format
    first: Pointer
    stride: Index
    blocks: Index
    cached: bool = False  # it has just been written

    def block(self, panel: Value, index: Value) -> Block:
        return Block(self.first + (panel * self.stride + index))

    def look_ahead(self, block: Block, share: Index = 0, shares: int = 1) -> None:
        """Prefetches as many bytes as this share of the block has."""
        size, distance = block.pointer.element.itemsize // shares, _LOOK_AHEAD // streams_of(self.format)
        for line in range(0, 0 if self.cached else size, _CACHE_LINE):
            block.pointer.advance(share * size + distance + line).prefetch()

    def fetch_next(self, share: Value, shares: Value) -> None:
        """Prefetches this share of the unit that follows, while the memory has nothing else to do."""
        streams = streams_of(self.format)
        size = self.blocks * (self.first.element.itemsize * current_target().panels // streams)
        lines = ceil_div(convert(size, I64), shares * _CACHE_LINE)
        with loop(share * lines, (share + 1) * lines) as line:
            for stream in range(streams):
                (self.first + stream * self.stride).advance(size + line * _CACHE_LINE).prefetch()

    def unpack(self, scratch: Pointer) -> "Unit":
        assert isinstance(self.format, CodeFormat)
        target, format, plain = current_target(), self.format, self.format.unpacked()
        parts = self.blocks * format.parts
        result = Unit(plain, scratch.cast(plain.layout(target.lanes)), parts, parts, cached=True)
        with loop(target.panels) as panel, loop(self.blocks) as index:
            block = self.block(panel, index)
            factors = Factors(format, block)
            with loop(format.parts) as part:
                self.look_ahead(block, part, format.parts)
                unpacked = result.block(panel, index * format.parts + part).pointer
                for word, codes in enumerate(format.codes(block, part)):
                    unpacked.field("codes").vectors(target.lanes)[word] = codes
                for span, span_factors in enumerate(factors.spans(part)):
                    for name, factor in span_factors.items():
                        unpacked.field(name).vectors(target.lanes)[span] = factor
        return result


def add_floats(totals: Totals, unit: Unit, panels: list[Value], inputs: list[Pointer]) -> None:
    assert isinstance(unit.format, FloatFormat)
    with loop(unit.blocks) as column:
        blocks = [unit.block(panel, column) for panel in panels]
        weights = [unit.format.value(block) for block in blocks]
        for block in blocks:
            unit.look_ahead(block)
        for token, values in enumerate(inputs):
            value = values[column]
            for panel, weight in enumerate(weights):
                totals[panel, token].value = fma(weight, value, totals[panel, token].value)


def add_codes(totals: Totals, unit: Unit, panels: list[Value], inputs: list[Pointer], passes: int) -> None:
    format = unit.format
    assert isinstance(format, CodeFormat)
    # Paired parts decode in fewer steps when their shifts are constants. Wider tiles would spill.
    unrolled = 2 if format.paired and 1 in (len(inputs), len(panels)) else 1
    with loop(unit.blocks) as index:
        blocks = [unit.block(panel, index) for panel in panels]
        factors = [Factors(format, block) for block in blocks]
        with loop(format.parts // unrolled) as turn:
            for part in (turn * unrolled + part for part in range(unrolled)):
                for block in blocks:
                    unit.look_ahead(block, part, format.parts)
                with loop(passes) as again:
                    activations = [row + ((index * format.parts + part) * passes + again) for row in inputs]
                    _add_part(totals, format, blocks, factors, part, activations)


def _add_part(
    totals: Totals, format: CodeFormat, blocks: list[Block], factors: list[Factors], part: Value, inputs: list[Pointer]
) -> None:
    target, words, whole = current_target(), format.span // 4, format.span == PART
    decoders = [format.codes(block, part) for block in blocks]
    spans = [each.spans(part) for each in factors]
    values: dict[tuple[int, int], Value] = {}
    for span in range(PART // format.span):
        starts = [(each["whole"] if whole else each.field("halves")[span]).splat(target.lanes) for each in inputs]
        sums = {(panel, token): target.byte_sum(format.largest, format.zero, starts[token]) for panel, token in totals}
        for word in range(span * words, (span + 1) * words):
            codes = [next(decoder) for decoder in decoders]
            for token, activations in enumerate(inputs):
                four = target.spread(activations.field("codes"), word)
                for panel in range(len(blocks)):
                    sums[panel, token].add(codes[panel], four)
        span_factors = [next(each) for each in spans]
        for token, activations in enumerate(inputs):
            real_sum = activations["real_sum"] if whole else starts[token].to(F32) * (1 / MIDDLE)
            for panel, factor in enumerate(span_factors):
                cell, codes_sum = (panel, token), sums[panel, token].total().to(F32)
                value = fma(codes_sum, factor["scales"], values[cell]) if span else codes_sum * factor["scales"]
                values[cell] = fma(factor["offsets"], real_sum, value) if format.offsets else value
                if (span + 1) * format.span == PART:
                    totals[cell].value = fma(values[cell], activations["scale"], totals[cell].value)
