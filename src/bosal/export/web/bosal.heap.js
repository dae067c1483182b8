// The module's only imports: memory, handed out first-fit from the end of its own data.

const PAGE = 65536;
const ALIGNMENT = 64;

const roundUp = (size, unit) => Math.ceil(size / unit) * unit;
const padded = (size) => roundUp(Math.max(size, 1), ALIGNMENT);

export class Heap {
  #memory;
  #gaps = []; // free ranges in order of address, of which no two touch
  #untouched; // from here on, memory still holds the zeros that it was born with

  constructor(memory) {
    this.#memory = memory;
    this.#untouched = memory.buffer.byteLength;
  }

  /** The address of zeroed bytes, or 0 if there is no room. */
  allocate(size) {
    size = padded(size);
    const gap = this.#gaps.find(({ start, end }) => end - start >= size) ?? this.#grow(size);
    if (!gap) return 0;
    const address = gap.start;
    gap.start += size;
    if (gap.start === gap.end) this.#gaps.splice(this.#gaps.indexOf(gap), 1);
    if (address < this.#untouched) this.bytes(address, Math.min(size, this.#untouched - address)).fill(0);
    this.#untouched = Math.max(this.#untouched, address + size);
    return address;
  }

  release(address, size) {
    this.#addGap(address, address + padded(size));
  }

  /** A view that lasts until the next allocation. Without a size, it runs to the end of memory. */
  bytes(address, size) {
    return new Uint8Array(this.#memory.buffer, address, size);
  }

  #grow(size) {
    const end = this.#memory.buffer.byteLength;
    const last = this.#gaps.at(-1);
    const added = roundUp(size - (last?.end === end ? end - last.start : 0), PAGE);
    try {
      this.#memory.grow(added / PAGE);
    } catch (error) {
      if (error instanceof RangeError) return undefined;
      throw error;
    }
    return this.#addGap(end, end + added);
  }

  #addGap(start, end) {
    const gaps = this.#gaps;
    let index = gaps.findLastIndex((gap) => gap.start < start) + 1;
    if (gaps[index]?.start === end) end = gaps.splice(index, 1)[0].end;
    if (gaps[index - 1]?.end === start) start = gaps.splice(--index, 1)[0].start;
    gaps.splice(index, 0, { start, end });
    return gaps[index];
  }
}
