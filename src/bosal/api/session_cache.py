"""Moves a conversation's pages and checkpoint between the back end's own memory and a session file."""

import hashlib
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np

from bosal.api.runner import Runner
from bosal.api.session_file import CacheBytes, SavedCache
from bosal.cache.prefix import Page
from bosal.engine.sequence import ScoreJob
from bosal.plan.batch import PAGE
from bosal.plan.sizes import ceil_div

TOKEN = np.dtype("<i4")
FILLER = 0
COPY_BYTES = 1 << 23


def store_cache(runner: Runner, prompt: list[int], file: BinaryIO) -> SavedCache | None:
    """Writes the longest start of `prompt` that the cache can resume from, if there is one."""
    engine = runner.engine
    backend, cache = engine.backend, engine.cache
    if backend.cache_identity is None:
        return None
    limit = min(len(prompt), runner.capacity // PAGE * PAGE)
    tokens = prompt[: engine.call(lambda: cache.resumable(prompt, limit))]
    if not tokens:
        return None
    # The rest of the last page may hold another request's text, or a rewound turn. Filler tokens overwrite it,
    # whatever the page's layout.
    padded = tokens + [FILLER] * (-len(tokens) % PAGE if backend.page_bytes else 0)
    if len(padded) > len(tokens):
        list(runner.score([ScoreJob(padded, len(padded) - 1)]))

    def locate() -> tuple[list[Page], bytes] | None:
        path, matched = cache.root.match(padded, len(padded))
        if matched < len(padded):
            return None
        if not cache.stateful:
            return path, b""
        slot = cache.checkpoints.find(cache.checkpoints.prefix(path, len(tokens)))
        return None if slot is None else (path, backend.slot_data(slot).tobytes())

    def copy(pages: list[Page]) -> bytes | None:
        """A full page keeps its bytes for as long as it is in the index."""
        return b"".join(backend.page_data(page.number).data for page in pages) if pages[-1].parent else None

    # The engine only copies, a little at a time, so other requests go on while this thread hashes and writes.
    if (located := engine.call(locate)) is None:  # evicted meanwhile
        return None
    (path, state), together = located, max(1, COPY_BYTES // max(1, backend.page_bytes))
    pages = (engine.call(partial(copy, path[first : first + together])) for first in range(0, len(path), together))
    digest, start = hashlib.sha256(), file.tell()
    for part in chain([np.array(tokens, TOKEN).tobytes()], pages, [state]):
        if part is None:
            return None
        digest.update(part)
        file.write(part)
    size = file.tell() - start
    return SavedCache(identity=_identity(runner), tokens=len(tokens), bytes=size, sha256=digest.hexdigest())


def restore_cache(runner: Runner, saved: SavedCache, source: CacheBytes) -> None:
    """Puts a file's cache where the next prompt finds it. One that does not suit this engine is passed over."""
    engine = runner.engine
    backend, cache = engine.backend, engine.cache
    source.verify(saved)
    if backend.cache_identity is None or saved.identity != _identity(runner):
        return
    pages_start = saved.tokens * TOKEN.itemsize
    slot_start = pages_start + ceil_div(saved.tokens, PAGE) * backend.page_bytes
    if not saved.tokens or saved.bytes != slot_start + backend.slot_bytes:
        raise source.damaged("its cache has the wrong size")
    if saved.tokens > runner.capacity:
        return
    ids = np.empty(saved.tokens, TOKEN)
    source.read_into(ids.data, 0)
    if not 0 <= ids.min() <= ids.max() < runner.vocabulary.width:
        raise source.damaged("its cache holds ids that are not this model's")
    tokens: list[int] = ids.tolist()

    def fill() -> None:
        if cache.resumable(tokens, len(tokens)) == len(tokens):
            return
        if (lease := cache.acquire(tokens, len(tokens), shared=True)) is None:
            return
        try:
            for index in range(lease.length // PAGE, len(lease.pages)):
                page = backend.page_data(lease.pages[index].number)
                source.read_into(page.data, pages_start + index * backend.page_bytes)
            source.read_into(backend.slot_data(lease.slot).data, slot_start)
            cache.commit(lease, tokens[lease.length :])
        finally:
            cache.release(lease, keep=lease.length == len(tokens))

    engine.call(fill)


def _identity(runner: Runner) -> str:
    backend = runner.engine.backend
    return f"{backend.cache_identity} {backend.page_bytes} {backend.slot_bytes} {runner.origin.arithmetic}"
