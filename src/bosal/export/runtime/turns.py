"""One turn of a chat, a step at a time. As in Python, the prompt is encoded afresh from the conversation's text."""

from bosal.backends.cpu.kernels.control import lead
from bosal.backends.cpu.program import MAX_ROWS
from bosal.export.header import FINISH
from bosal.export.runtime.chats import reserve_history, reserve_pages
from bosal.export.runtime.errors import OK, attempt, refuse
from bosal.export.runtime.state import Chat, Runtime
from bosal.export.runtime.system import BLOCK, contents, discard, reserve
from bosal.export.text import kernels as text_kernels
from bosal.export.text.kernels import END_OF_REPLY, MOST_TEXT_BYTES, PIECE_BYTES, REPLY, SEPARATOR
from bosal.jit.control import loop, loop_while, when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, Text, clear, copy, function, is_null, leave, run
from bosal.jit.maths import maximum, minimum
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.types import I32, I64, U64
from bosal.jit.values import Value, select
from bosal.sampling.chain import SETTINGS
from bosal.sampling.kernels import choose, scratch_arrays


@function
def begin(runtime: Runtime, *, chat: Chat, text: Text, size: Int) -> CInt:
    end_reply(chat=chat, reason=FINISH["cancelled"])
    chat["finish"], chat["prompt_tokens"], chat["token_count"] = FINISH["error"], 0, 0
    refuse(is_null(text), "invalid_argument", "The text is NULL.")
    count = _encode(runtime, chat, text, size)
    start = chat["history_size"]
    attempt(reserve_history(runtime, chat=chat, size=start + size + 1))
    history = contents(chat.field("history"))
    copy(history + start, text, size)
    history[start + size] = SEPARATOR
    chat["reply_start"] = chat["written"] = start + size + 1

    _rewind(runtime, chat, count)
    copy(runtime.array(chat, "tokens"), runtime.array(chat, "encoded"), count * I32.itemsize)
    chat["prompt_tokens"] = chat["token_count"] = count
    unsettled = run(text_kernels.unsettled_tokens, tables=runtime.constant(chat, "text"))
    chat["checkpoint_at"] = count - unsettled if runtime.image.slot_bytes else 0
    clear(chat.field("reply"), REPLY.itemsize)
    chat["use_count"] = 0
    with loop(_window_start(chat), count) as position:
        _count_use(runtime, chat=chat, position=position)
    chat["replying"], chat["finish"] = 1, FINISH["none"]
    return OK


def _encode(runtime: Runtime, chat: Pointer, text: Pointer, size: Value) -> Value:
    """The number of tokens in the whole prompt, which it leaves in `encoded`."""
    too_long = f"The conversation has over {MOST_TEXT_BYTES} bytes of text. Send less, or start a new chat."
    refuse(size.view(U64) > MOST_TEXT_BYTES, "context_full", too_long)
    conversation: dict[str, Pointer | Value] = {
        "tables": runtime.constant(chat, "text"),
        "history": contents(chat.field("history")),
        "history_length": chat["history_size"],
        "length": size,
    }
    scratch, scratch_size = local_array(BLOCK, 1), run(text_kernels.scratch_size, **conversation)
    refuse(scratch_size < 0, "context_full", too_long)
    attempt(reserve(runtime.system, block=scratch, size=scratch_size + 1))
    context, tokens = chat.field("options")["context"].to(I64), runtime.array(chat, "encoded")
    count = run(
        text_kernels.encode_chat, **conversation, text=text, tokens=tokens, capacity=context, scratch=contents(scratch)
    )
    discard(runtime.system, block=scratch)
    refuse(
        count.equals(text_kernels.INVALID_UTF8), "invalid_argument", "The text is not valid UTF-8. Convert it first."
    )
    refuse(count.equals(text_kernels.TEXT_TOO_LONG), "context_full", too_long)
    refuse(count <= 0, "invalid_argument", "The model has no tokens for some of the text. Leave that out.")
    counts = "The conversation has ", count, " tokens, which leaves no room in a context of ", context
    refuse(count >= context, "context_full", *counts, ". Send less, or start a new chat or one with a larger context.")
    return count


def _rewind(runtime: Runtime, chat: Pointer, count: Value) -> None:
    """Keeps the cache for the tokens that the new prompt starts with. The last is computed anew, for its logits."""
    old, new = runtime.array(chat, "tokens"), runtime.array(chat, "encoded")
    shared, limit = Variable(0), minimum(chat["computed"], count - 1)
    with loop_while(lambda: (shared.value < limit) & old[shared.value].equals(new[shared.value])):
        shared.value += 1
    if not runtime.image.slot_bytes:
        chat["computed"] = shared.value
        return
    with when(shared.value < chat["computed"]):
        chat["computed"] = chat["checkpointed"] = select(chat["checkpointed"] <= shared.value, chat["checkpointed"], 0)
        copy(contents(chat.field("slot")), contents(chat.field("checkpoint")), runtime.image.slot_bytes)


@function
def end_reply(*, chat: Chat, reason: CInt) -> None:
    """Does nothing unless a reply is under way."""
    with when(chat["replying"].differs(0)):
        chat["replying"], chat["finish"] = 0, reason
        with when(reason.differs(FINISH["error"]) & (chat["token_count"] > chat["prompt_tokens"])):
            contents(chat.field("history"))[chat["written"]] = SEPARATOR
            chat["history_size"] = chat["written"] + 1


@function
def advance(runtime: Runtime, *, chat: Chat) -> CInt:
    """One step of a reply that is under way, which leaves its text in `piece`."""
    chat["piece_size"] = 0
    status: Value = _step(runtime, chat=chat)
    chat.field("piece")[chat["piece_size"]] = 0
    with when(status.differs(OK)):
        end_reply(chat=chat, reason=FINISH["error"])
    return status


@function
def _step(runtime: Runtime, *, chat: Chat) -> CInt:
    first, count, options = chat["computed"], chat["token_count"], chat.field("options")
    stop = minimum(first + MAX_ROWS, select(first < chat["checkpoint_at"], chat["checkpoint_at"], count))
    attempt(reserve_pages(runtime, chat=chat, tokens=stop))
    attempt(reserve_history(runtime, chat=chat, size=chat["written"] + 2 * PIECE_BYTES + 1))
    _compute(runtime, chat, first, stop)
    with when(stop < count):
        leave(OK)

    token, tables = _sample(runtime, chat), runtime.constant(chat, "text")
    refuse(token < 0, "invalid_weights", "The model gave logits that are NaN or infinite. Export it again.")
    runtime.array(chat, "tokens")[count] = token
    chat["token_count"] = count + 1
    _count_use(runtime, chat=chat, position=count)

    stopped = run(text_kernels.ends_reply, tables=tables, token=token).differs(0)
    _read(runtime, chat=chat, token=token)
    reason = select(chat["token_count"].equals(options["context"]), FINISH["context"], FINISH["none"])
    enough = (chat["token_count"] - chat["prompt_tokens"]).equals(options["max_tokens"])
    reason = select(stopped, FINISH["stop"], select(enough, FINISH["max_tokens"], reason))
    with when(reason.differs(FINISH["none"])):
        _read(runtime, chat=chat, token=END_OF_REPLY)
        end_reply(chat=chat, reason=reason)
    return OK


def _compute(runtime: Runtime, chat: Pointer, first: Value, stop: Value) -> None:
    step, rows = runtime.step(chat), stop - first
    runtime.system.wake_workers(chat.field("workers"))
    with loop(rows) as row:
        runtime.array(chat, "positions")[row] = first + row
    runtime.array(chat, "starts")[1], runtime.array(chat, "logit_rows")[0] = rows, rows - 1
    step["tokens"], step["rows"] = (runtime.array(chat, "tokens") + first).address, rows
    step["logit_count"] = stop.equals(chat["token_count"])
    run(lead, control=chat.field("control"))
    chat["computed"] = stop
    with when(stop.equals(chat["checkpoint_at"])):
        copy(contents(chat.field("checkpoint")), contents(chat.field("slot")), runtime.image.slot_bytes)
        chat["checkpointed"] = stop


def _sample(runtime: Runtime, chat: Pointer) -> Value:
    options = chat.field("options")
    return run(
        choose,
        **{name: options[name] for name in (*SETTINGS, "seed")},
        **{name: runtime.array(chat, name) for name in ("uses", *scratch_arrays(runtime.width))},
        **dict.fromkeys(("biases", "bias_count", "choice", "attempt"), 0),
        logits=contents(chat.field("memory")) + (runtime.working_offset + runtime.image.logits),
        width=runtime.width,
        mask=runtime.constant(chat, "mask"),
        use_count=chat["use_count"],
        position=chat["token_count"] - chat["prompt_tokens"],
    )


def _window_start(chat: Pointer) -> Value:
    """The first position that the penalties count."""
    return maximum(chat["prompt_tokens"] - chat.field("options")["repeat_window"], 0)


@function
def _count_use(runtime: Runtime, *, chat: Chat, position: Int) -> None:
    """A token's entry in `use_rows` holds only if that row names the token, so neither array is ever cleared."""
    tokens, uses, rows = (runtime.array(chat, name) for name in ("tokens", "uses", "use_rows"))
    token = tokens[position]
    with when((rows[token] >= chat["use_count"]) | (uses + rows[token])["token"].differs(token)):
        use = uses + chat["use_count"]
        rows[token], use["token"], use["recent"], use["generated"] = chat["use_count"], token, 0, 0
        chat["use_count"] += 1
    use, leaving = uses + rows[token], position - chat.field("options")["repeat_window"]
    use["recent"] += 1
    use["generated"] += (position >= chat["prompt_tokens"]).to(I32)
    with when(leaving >= _window_start(chat)):
        (uses + rows[tokens[leaving]])["recent"] -= 1


@function
def _read(runtime: Runtime, *, chat: Chat, token: Int) -> None:
    """Adds a token's text to the piece, and to the history."""
    text, tables = chat.field("piece") + chat["piece_size"], runtime.constant(chat, "text")
    size = run(text_kernels.read_token, tables=tables, reply=chat.field("reply"), token=token, text=text)
    copy(contents(chat.field("history")) + chat["written"], text, size)
    chat["piece_size"] += size
    chat["written"] += size
