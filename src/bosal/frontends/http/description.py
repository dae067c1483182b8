"""The OpenAPI description at /openapi.json. Its request fields come from `Options` and the table of spellings."""

from functools import cache
from importlib.metadata import version

from bosal.frontends.openai import spellings
from bosal.frontends.openai.calls import CHAT_URL, MOST_N, TEXT_URL
from bosal.frontends.openai.wire import Json
from bosal.request import CHAT_ONLY, Options
from bosal.text.chat.messages import ROLES

TEXT, WHOLE, NUMBER, FLAG, OBJECT = ({"type": name} for name in ("string", "integer", "number", "boolean", "object"))
NULL = {"type": "null"}
# Behind a validator, pydantic leaves bounds under its own names.
BOUNDS = {"ge": "minimum", "le": "maximum", "lt": "exclusiveMaximum"}


def _record(required: Json, **optional: Json) -> Json:
    return {**OBJECT, "properties": required | optional, "required": [*required], "additionalProperties": False}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _either(*schemas: Json) -> Json:
    return {"anyOf": [*schemas]}


def _one_of(*values: object) -> Json:
    return {"enum": [*values]}


TOKENS = _list(WHOLE | {"minimum": 0})
FUNCTION = _one_of("function")
CALL = _record({"id": TEXT, "type": FUNCTION, "function": _record({"name": TEXT, "arguments": TEXT})})
MESSAGE = _record(
    {"role": _one_of(*ROLES)},
    content=_either(TEXT, _list(_record({"type": _one_of("text"), "text": TEXT})), NULL),
    tool_calls=_list(CALL),
    prefix=FLAG,
    **dict.fromkeys(("name", "tool_call_id", "reasoning_content"), TEXT),
)
TOOL = _record(
    {"type": FUNCTION, "function": _record({"name": TEXT}, description=TEXT, parameters=OBJECT, strict=FLAG)}
)
RESPONSE_FORMAT = _record(
    {"type": _one_of("text", "json_object", "json_schema")},
    json_schema=_record({"schema": OBJECT}, name=TEXT, description=TEXT, strict=FLAG),
)

LOGPROB = {"token": TEXT, "logprob": NUMBER, "bytes": _list(WHOLE)}
CHAT_LOGPROBS = _record(
    {"content": _list(_record(LOGPROB | {"top_logprobs": _list(_record(LOGPROB))})), "refusal": NULL}
)
TEXT_LOGPROBS = _record(
    {
        "tokens": _list(TEXT),
        "token_logprobs": _list(_either(NUMBER, NULL)),
        "top_logprobs": _list(_either(OBJECT | {"additionalProperties": NUMBER}, NULL)),
        "text_offset": _list(WHOLE),
    }
)
REPLY_MESSAGE = _record(
    {"role": _one_of("assistant"), "content": _either(TEXT, NULL), "refusal": NULL},
    reasoning=TEXT,
    reasoning_content=TEXT,
    tool_calls=_list(CALL),
)
USAGE = _record(
    dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), WHOLE)
    | {"prompt_tokens_details": _record({"cached_tokens": WHOLE})}
)
MODEL = _record({"id": TEXT, "object": _one_of("model"), "created": WHOLE, "owned_by": TEXT}, max_model_len=WHOLE)
PIECES = _list(_record({"id": WHOLE, "piece": _either(TEXT, _list(WHOLE))}))
ERROR = _record({"error": _record({"message": TEXT, "type": TEXT, "param": NULL, "code": TEXT})})
SUMMARY = (
    "OpenAI's API, with Bosal's options as further fields. Fields and spellings that only other servers' clients "
    "send are accepted too, and null stands for a field's default. A request that fits a schema here may still get a "
    "400, as when its grammar is invalid."
)


@cache
def description() -> Json:
    chat = _body(
        {"messages": _either(_list(MESSAGE) | {"minItems": 1}, TEXT)},
        tools=_list(TOOL),
        reasoning_effort=_one_of("none", *spellings.EFFORT_BUDGETS),
        continue_final_message=FLAG,
    )
    text = _body({"prompt": _either(TEXT, TOKENS, _list(_either(TEXT, TOKENS)))}, echo=FLAG)
    for name in CHAT_ONLY:
        del text["properties"][name]
    tokenize = _record(
        {"content": TEXT}, model=TEXT, **dict.fromkeys(("parse_special", "add_special", "with_pieces"), FLAG)
    )
    named = [{"name": "name", "in": "path", "required": True, "schema": TEXT}]
    paths = {
        CHAT_URL: _post("Chat", chat, _reply("chat.completion", {"message": REPLY_MESSAGE}, CHAT_LOGPROBS)),
        TEXT_URL: _post("Continue a text", text, _reply("text_completion", {"text": TEXT}, TEXT_LOGPROBS)),
        "/tokenize": _post("Tokenize", tokenize, _json(_record({"tokens": _either(TOKENS, PIECES), "count": WHOLE}))),
        "/detokenize": _post(
            "Detokenize", _record({"tokens": TOKENS}, model=TEXT, special=FLAG), _json(_record({"content": TEXT}))
        ),
        "/v1/models": _get("The models on offer", _json(_record({"object": _one_of("list"), "data": _list(MODEL)}))),
        "/v1/models/{name}": _get("One model", _json(MODEL)) | {"parameters": named},
        "/health": _get("Whether the server takes requests", _json(_record({"status": _one_of("ok")}))),
        "/metrics": _get("Figures for Prometheus", {"text/plain": {}}),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Bosal", "version": version("bosal"), "description": SUMMARY},
        "paths": paths,
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"key": []}],
    }


def _body(required: Json, **particular: Json) -> Json:
    options = Options.model_json_schema()["properties"]
    for part in (part for field in options.values() for part in field.get("anyOf", [field])):
        part.update({BOUNDS[name]: part.pop(name) for name in BOUNDS if name in part})
    del options["use"]  # HTTP has no way to register a grammar
    options["json_schema"]["anyOf"] = [OBJECT, NULL]
    options["logprobs"]["anyOf"].append(FLAG)
    common = {
        "model": TEXT,
        "n": WHOLE | {"minimum": 1, "maximum": MOST_N},
        "stream": FLAG,
        "stream_options": _record({}, include_usage=FLAG),
        "stop": _either(TEXT, _list(TEXT)),
        "max_completion_tokens": options["max_tokens"],
        "top_logprobs": WHOLE | {"minimum": 0},
        "response_format": RESPONSE_FORMAT,
    }
    return {**OBJECT, "properties": required | options | common | particular, "required": [*required]}


def _reply(kind: str, output: Json, logprobs: Json) -> Json:
    ending = {"logprobs": _either(logprobs, NULL), "finish_reason": _one_of("stop", "length", "tool_calls")}
    choice = _record({"index": WHOLE} | output | ending, dropped_messages=WHOLE)
    head = {"id": TEXT, "object": _one_of(kind), "created": WHOLE, "model": TEXT}
    return _json(_record(head | {"choices": _list(choice), "usage": USAGE})) | {"text/event-stream": {}}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _operation(summary: str, content: Json) -> Json:
    failures = {"4XX": "The request is refused.", "5XX": "The model is damaged or closed, or Bosal has a fault."}
    responses = {status: {"description": meaning, "content": _json(ERROR)} for status, meaning in failures.items()}
    return {"summary": summary, "responses": {"200": {"description": "Done.", "content": content}, **responses}}


def _get(summary: str, content: Json) -> Json:
    return {"get": _operation(summary, content)}


def _post(summary: str, body: Json, content: Json) -> Json:
    return {"post": _operation(summary, content) | {"requestBody": {"required": True, "content": _json(body)}}}
