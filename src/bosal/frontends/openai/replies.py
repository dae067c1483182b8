"""A call's reply, whole or as chunks."""

import secrets
import time
from collections.abc import Sequence

from bosal.api.model import Model
from bosal.errors import BosalError, ModelClosed
from bosal.events import Completion, Logprob, Token, ToolCallDelta
from bosal.frontends.openai.calls import Call
from bosal.frontends.openai.wire import Json
from bosal.text.chat.values import dump_json

IMPOSSIBLE = -9999.0  # JSON has no infinity, and this is OpenAI's stand-in


def finished(outcome: Completion | BosalError) -> Completion:
    """OpenAI's format has no reason for a reply that was cut off, so that is a failure."""
    if isinstance(outcome, BosalError):
        raise outcome
    if outcome.finish_reason == "cancelled":
        raise ModelClosed("The model was closed before the reply ended. Send the request again.")
    return outcome


class Reply:
    def __init__(self, call: Call, model: Model, name: str) -> None:
        self._call, self._model = call, model
        self._head = {
            "id": ("chatcmpl-" if call.chat else "cmpl-") + secrets.token_hex(12),
            "object": ("chat.completion" + ".chunk" * call.stream) if call.chat else "text_completion",
            "created": int(time.time()),
            "model": name,
        }
        self._offsets = [0] * len(call.requests)
        # Evaluation harnesses count on an entry for each token, even the one that ends an echoed prompt's completion.
        self._unlisted = frozenset() if call.requests[0].ignore_eos or call.echo else model.tokenizer.end_tokens

    def whole(self, completions: Sequence[Completion]) -> Json:
        choices = []
        for index, completion in enumerate(completions):
            output = (
                {"message": _message(completion)} if self._call.chat else {"text": self._echo(index) + completion.text}
            )
            logprobs = self._all_logprobs(index, completion)
            choices.append({"index": index, **output, "logprobs": logprobs, **_ending(completion)})
        return self._head | {"choices": choices, "usage": self._usage(completions)}

    def opening_chunks(self) -> list[Json]:
        indices = range(len(self._call.requests))
        if self._call.chat:
            return [self._chunk(index, {"role": "assistant", "content": ""}) for index in indices]
        return [self._chunk(index, self._echo(index)) for index in indices if self._call.echo]

    def token_chunk(self, index: int, token: Token) -> Json | None:
        """None for a token that settles nothing."""
        logprobs = None
        if token.logprob and token.token not in self._unlisted:
            logprobs = self._logprobs(index, [token.logprob])
        if not self._call.chat:
            return self._chunk(index, token.text, logprobs) if token.text or logprobs else None
        delta: Json = {"content": token.text} if token.text else {}
        if token.reasoning:
            delta["reasoning_content"] = delta["reasoning"] = token.reasoning
        if token.tool_calls:
            delta["tool_calls"] = _call_deltas(token.tool_calls)
        return self._chunk(index, delta, logprobs) if delta or logprobs else None

    def closing_chunk(self, index: int, completion: Completion) -> Json:
        chunk = self._chunk(index, {} if self._call.chat else "")
        chunk["choices"][0] |= _ending(completion)
        return chunk

    def usage_chunk(self, completions: Sequence[Completion]) -> Json:
        return self._head | {"choices": [], "usage": self._usage(completions)}

    def _chunk(self, index: int, output: Json | str, logprobs: Json | None = None) -> Json:
        key = "delta" if self._call.chat else "text"
        choice = {"index": index, key: output, "logprobs": logprobs, "finish_reason": None}
        return self._head | {"choices": [choice]}

    def _echo(self, index: int) -> str:
        prompt = self._call.requests[index].prompt
        if prompt is None or not self._call.echo:
            return ""
        return prompt if isinstance(prompt, str) else self._model.detokenize(prompt)

    def _usage(self, completions: Sequence[Completion]) -> Json:
        """A prompt counts once, however many choices it has."""
        prompts = [completion.usage for completion in completions[:: self._call.n]]
        read = sum(usage.prompt_tokens for usage in prompts)
        written = sum(completion.usage.completion_tokens for completion in completions)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(usage.cached_tokens for usage in prompts)},
        }

    def _all_logprobs(self, index: int, completion: Completion) -> Json | None:
        if completion.logprobs is None:
            return None
        echoed, tokenizer = completion.prompt_logprobs or [], self._model.tokenizer
        prompt = self._call.requests[index].prompt
        if echoed and isinstance(prompt, str) and len(echoed) > len(tokenizer.encode(prompt, special=True)):
            return self._logprobs(index, echoed[1:] + completion.logprobs)  # the text does not hold the BOS
        listed = self._logprobs(index, echoed + completion.logprobs)
        if echoed:
            listed["token_logprobs"][0] = listed["top_logprobs"][0] = None
        return listed

    def _logprobs(self, index: int, logprobs: list[Logprob]) -> Json:
        listed = [logprob for logprob in logprobs if logprob.token not in self._unlisted]
        entries: list[Json] = [
            self._entry(each) | {"top_logprobs": list(map(self._entry, each.top))} for each in listed
        ]
        if self._call.chat:
            return {"content": entries, "refusal": None}
        offsets = []
        for entry in entries:
            offsets.append(self._offsets[index])
            self._offsets[index] += sum(not 0x80 <= byte < 0xC0 for byte in entry["bytes"])  # characters begun
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [{top["token"]: top["logprob"] for top in entry["top_logprobs"]} for entry in entries],
            "text_offset": offsets,
        }

    def _entry(self, logprob: Logprob) -> Json:
        tokenizer = self._model.tokenizer
        data = tokenizer.token_bytes(logprob.token) if logprob.token < tokenizer.size else b""
        text = data.decode(errors="backslashreplace")
        return {"token": text, "logprob": max(IMPOSSIBLE, logprob.logprob), "bytes": list(data)}


def _ending(completion: Completion) -> Json:
    dropped = {"dropped_messages": completion.dropped_messages} if completion.dropped_messages else {}
    return {"finish_reason": completion.finish_reason, **dropped}


def _message(completion: Completion) -> Json:
    message: Json = {"role": "assistant", "content": completion.text, "refusal": None}
    if completion.reasoning:  # llama.cpp's clients read the first name, and Ollama's the second
        message["reasoning_content"] = message["reasoning"] = completion.reasoning
    if completion.tool_calls:
        message["content"] = completion.text or None
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": dump_json(call.arguments)}}
            for call in completion.tool_calls
        ]
    return message


def _call_deltas(deltas: Sequence[ToolCallDelta]) -> list[Json]:
    """One entry for each call, as clients expect of a chunk."""
    entries: dict[int, Json] = {}
    for delta in deltas:
        entry = entries.setdefault(delta.index, {"index": delta.index, "function": {"arguments": ""}})
        entry["function"]["arguments"] += delta.arguments
        if delta.id is not None:
            entry |= {"id": delta.id, "type": "function"}
            entry["function"]["name"] = delta.name
    return list(entries.values())
