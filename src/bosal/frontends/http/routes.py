"""The endpoints. Whatever takes time in proportion to the input runs in a thread, off the event loop."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from bosal.api.model import Model
from bosal.errors import InvalidRequest
from bosal.frontends.http.description import description
from bosal.frontends.http.metrics import Metrics
from bosal.frontends.http.pool import Pool
from bosal.frontends.http.relay import Relay
from bosal.frontends.http.responses import json_response
from bosal.frontends.openai.calls import Call, read_call, take_model
from bosal.frontends.openai.replies import Reply
from bosal.frontends.openai.wire import MOST_BODY_BYTES, Json, decode, take_flag, too_large


class Exchange(Response):
    """A response that talks to the client itself, so that a token passes through no iterator or task group."""

    def __init__(self, talk: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._talk = talk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._talk(scope, receive, send)


class Routes:
    def __init__(self, pool: Pool, metrics: Metrics) -> None:
        self._pool, self._metrics = pool, metrics
        self._started = int(time.time())
        self.router = router = APIRouter()
        for prefix in ("/v1", ""):  # llama.cpp's clients often leave the prefix out
            router.add_route(f"{prefix}/chat/completions", partial(self._complete, True), ["POST"])
            router.add_route(f"{prefix}/completions", partial(self._complete, False), ["POST"])
            router.add_route(f"{prefix}/models", self._models, ["GET"])
            router.add_route(f"{prefix}/models/{{name:path}}", self._model, ["GET"])
            router.add_route(f"{prefix}/health", self._health, ["GET"])
        router.add_route("/", self._health, ["GET"])
        router.add_route("/tokenize", partial(self._convert, _tokenize), ["POST"])
        router.add_route("/detokenize", partial(self._convert, _detokenize), ["POST"])
        router.add_route("/metrics", self._report, ["GET"])
        router.add_route("/openapi.json", lambda request: json_response(description()), ["GET"])

    async def _complete(self, chat: bool, request: Request) -> Response:
        arrived, body = time.monotonic(), await _read_body(request)

        def read() -> tuple[Call, str]:
            call = read_call(decode(body), chat)
            return call, self._pool.resolve(call.model)

        return Exchange(partial(self._answer, *await run_in_threadpool(read), arrived))

    async def _answer(self, call: Call, name: str, arrived: float, scope: Scope, receive: Receive, send: Send) -> None:
        def first_event() -> None:
            if call.stream:
                self._metrics.first_token.observe(time.monotonic() - arrived)

        async with self._pool.use(name) as model:
            streams = await run_in_threadpool(model.submit_together, call.requests, call.stream)
            reply = Reply(call, model, name)
            with Relay(streams, receive, first_event) as relay:
                if call.stream:
                    await relay.stream(reply, call.include_usage, send)
                else:
                    completions = await relay.completions()
                    response = await run_in_threadpool(lambda: json_response(reply.whole(completions)))
                    await response(scope, receive, send)
        self._metrics.duration.observe(time.monotonic() - arrived)

    async def _convert(self, convert: Callable[[Model, Json], Json], request: Request) -> Response:
        fields = await run_in_threadpool(decode, await _read_body(request))
        async with self._pool.use(await run_in_threadpool(self._pool.resolve, take_model(fields))) as model:
            return await run_in_threadpool(lambda: json_response(convert(model, fields)))

    async def _models(self, request: Request) -> Response:
        names = await run_in_threadpool(self._pool.offered)
        return json_response({"object": "list", "data": [self._describe(name) for name in names]})

    async def _model(self, request: Request) -> Response:
        return json_response(self._describe(await run_in_threadpool(self._pool.resolve, request.path_params["name"])))

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _report(self, request: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _describe(self, name: str) -> Json:
        entry = {"id": name, "object": "model", "created": self._started, "owned_by": "bosal"}
        if model := self._pool.loaded().get(name):
            entry["max_model_len"] = model.info()["max_request_tokens"]
        return entry


async def _read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large()
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MOST_BODY_BYTES:
            raise too_large()
    return bytes(body)


def _tokenize(model: Model, fields: Json) -> Json:
    special = take_flag(fields, "special") | take_flag(fields, "parse_special")
    add_start, with_pieces = take_flag(fields, "add_special"), take_flag(fields, "with_pieces")
    if len(fields) != 1 or not fields.keys() <= {"content", "prompt", "text"}:
        raise InvalidRequest('Send {"content": TEXT}, and if need be model, parse_special, add_special or with_pieces.')
    tokens, tokenizer = model.tokenize(fields.popitem()[1], special), model.tokenizer
    if add_start and tokenizer.add_bos and tokenizer.bos is not None:
        tokens.insert(0, tokenizer.bos)
    if with_pieces:
        pieces = [{"id": token, "piece": _piece(tokenizer.token_bytes(token))} for token in tokens]
        return {"tokens": pieces, "count": len(tokens)}
    return {"tokens": tokens, "count": len(tokens)}


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


def _detokenize(model: Model, fields: Json) -> Json:
    special = take_flag(fields, "special")
    if fields.keys() != {"tokens"}:
        raise InvalidRequest('Send {"tokens": [IDS]}, and if need be model or special.')
    return {"content": model.detokenize(fields["tokens"], special)}
