import asyncio
import json
from typing import Literal

import httpx2
import numpy as np
import openai
import pytest
from pydantic import BaseModel

import bosal
from bosal.frontends.http.pool import OneModel
from bosal.request import Options
from tests.support.external import DATA
from tests.support.models import CHATML, write_model
from tests.support.serving import CHAT, HI, TEXT, chunks_of, official, saying, serving

TOWN = {"type": "object", "properties": {"town": {"enum": ["Oslo", "Lima"]}}, "required": ["town"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": TOWN}},
    {"type": "function", "function": {"name": "ping"}},
]
CALL = '<tool_call>\n{{"name": "{}", "arguments": {}}}\n</tool_call>'
TWO_CALLS = "\n".join(CALL.format("weather", json.dumps({"town": town})) for town in ("Oslo", "Lima"))

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's view of /v1/completions


class Verdict(BaseModel):
    colour: Literal["red", "blue"]
    sure: bool


def test_chat_gives_what_python_gives_under_any_model_name(client, model):
    expected = model.chat(HI, seed=1, max_tokens=12, top_k=5)
    reply = client.chat.completions.create(model="gpt-4o", messages=HI, seed=1, max_tokens=12, extra_body={"top_k": 5})
    assert (reply.model, reply.choices[0].message.content) == ("tiny", expected.text)
    assert reply.choices[0].finish_reason == expected.finish_reason
    assert reply.usage.total_tokens == expected.usage.prompt_tokens + len(expected.tokens)
    assert reply.usage.prompt_tokens_details.cached_tokens == expected.usage.prompt_tokens - 1


def test_async_streams_of_several_choices_equal_the_whole_reply(client):
    options = {"model": "", "messages": HI, "seed": 2, "max_tokens": 10, "n": 3, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**options)

    async def stream():
        http = httpx2.AsyncClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=client.base_url, api_key="unused", http_client=http) as other:
            chunks = await other.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
            return [chunk async for chunk in chunks]

    *chunks, last = asyncio.run(stream())
    assert (last.choices, last.usage) == ([], whole.usage)
    assert len({choice.message.content for choice in whole.choices}) == 3
    for choice in whole.choices:
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
        streamed = [entry.model_dump() for part in parts if part.logprobs for entry in part.logprobs.content]
        assert streamed == [entry.model_dump() for entry in choice.logprobs.content]


def test_prompts_may_be_lists_and_token_ids(client, model):
    options = {"temperature": 0, "max_tokens": 4}
    for given, prompts in [("a", ["a"]), ([5, 6], [[5, 6]]), (["a", "bc"], ["a", "bc"]), ([[1], [2]], [[1], [2]])]:
        reply = client.completions.create(model="", prompt=given, n=2, logprobs=1, **options)
        expected = [model.generate(prompt, logprobs=1, **options) for prompt in prompts]
        assert [choice.text for choice in reply.choices] == [each.text for each in expected for _ in range(2)]
        assert reply.choices[0].logprobs.token_logprobs == [each.logprob for each in expected[0].logprobs]
        assert reply.usage.prompt_tokens == sum(each.usage.prompt_tokens for each in expected)


def test_split_characters_and_echo_survive_a_stream(http, model):
    with saying(model, "🦉\u2028龘"):
        chunks = chunks_of(http.post(TEXT, json={"prompt": "é", "stream": True, "echo": True}))
    assert [chunk["choices"][0]["text"] for chunk in chunks] == ["é", "🦉", "\u2028", "龘", ""]


def test_text_offsets_count_characters(client, model):
    with saying(model, "é the!"):
        logprobs = client.completions.create(model="", prompt="a", logprobs=0).choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["\\xc3", "\\xa9", " the", "!"], [0, 1, 1, 5])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"max_completion_tokens": 3}, {"max_tokens": 3}),
        ({"n_predict": 2, "cache_prompt": True, "id_slot": -1, "mirostat": 0, "grammar": ""}, {"max_tokens": 2}),
        ({"options": {"num_predict": 4, "top_k": 1}, "keep_alive": "5m"}, {"max_tokens": 4, "top_k": 1}),
        ({"repetition_penalty": 9, "repeat_last_n": -1, "top_k": -1}, {"repeat_penalty": 9, "top_k": 0}),
        ({"logit_bias": {"65": 100}}, {"logit_bias": {65: 100}}),
        ({"logit_bias": [[65, False], ["7", 100]]}, {"logit_bias": {65: -100, "7": 100}}),
        ({"reasoning_effort": "high", "thinking_budget_tokens": 9, "store": True, "options": {"num_thread": 2}}, {}),
        ({"reasoning": {"enabled": False}}, {}),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"description": "A town.", "schema": TOWN}}},
            {"json_schema": {"description": "A town.", **TOWN}},
        ),
        ({"format": "json"}, {"json_schema": {"type": "object"}}),
        ({"response_format": {"type": "json_object", "schema": TOWN}}, {"json_schema": TOWN}),
        ({"user": "u", "metadata": {"a": "b"}, "store": False, "stop": "", "audio": None, "logprobs": False}, {}),
        ({"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "reasoning_effort": "none"}, {}),
        (dict.fromkeys(Options.model_fields.keys() - {"seed", "max_tokens"}), {}),
    ],
)
def test_other_servers_spellings_are_honoured(http, model, theirs, ours):
    common = {"seed": 3, "max_tokens": 8}
    expected = model.chat(HI, **common | ours)
    reply = http.post(CHAT, json={"messages": HI} | common | theirs).json()
    assert reply["choices"][0]["message"]["content"] == expected.text
    assert reply["usage"]["completion_tokens"] == len(expected.tokens)
    assert reply["usage"]["prompt_tokens"] == expected.usage.prompt_tokens


def test_the_official_client_parses_a_structured_reply(client):
    reply = client.chat.completions.parse(model="", messages=HI, response_format=Verdict, seed=1)
    assert reply.choices[0].message.parsed == Verdict.model_validate_json(reply.choices[0].message.content)


def test_a_named_tool_is_called_and_its_result_can_be_sent_back(client):
    options = {"model": "", "tools": TOOLS, "seed": 1}
    ping = {"type": "function", "function": {"name": "ping"}}
    choice = client.chat.completions.create(messages=HI, tool_choice=ping, **options).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, call.function.arguments) == ("tool_calls", "ping", "{}")
    with client.chat.completions.stream(messages=HI, tool_choice=ping, **options) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.function.name, streamed.function.arguments) == ("ping", "{}")
    messages = [*HI, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "pong"}]
    after = client.chat.completions.create(messages=messages, tool_choice="none", max_tokens=3, **options)
    assert after.choices[0].message.tool_calls is None


def test_parallel_calls_stream_under_their_own_indices(client, model):
    request = {"model": "", "messages": HI, "tools": TOOLS, "parallel_tool_calls": True}
    with saying(model, TWO_CALLS), client.chat.completions.stream(**request) as stream:
        choice = stream.get_final_completion().choices[0]
    calls = choice.message.tool_calls
    assert [json.loads(call.function.arguments) for call in calls] == [{"town": "Oslo"}, {"town": "Lima"}]
    assert (choice.finish_reason, len({call.id for call in calls})) == ("tool_calls", 2)


def test_reasoning_is_apart_from_content(tmp_path):
    template = CHATML + "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
    path = write_model(tmp_path / "thinker.gguf", template=template)
    with bosal.load(path, threads=1) as model, serving(OneModel("thinker", model)) as http:
        with saying(model, "hmm</think>7"):
            message = http.post(CHAT, json={"messages": HI, "reasoning_effort": "low"}).json()["choices"][0]["message"]
        with saying(model, "hmm</think>7"):
            chunks = chunks_of(http.post(CHAT, json={"messages": HI, "stream": True}))
        with saying(model, "7"):
            off = official(http).chat.completions.create(model="", messages=HI, reasoning_effort="none")
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    for key, expected in (("reasoning_content", "hmm"), ("content", "7")):
        assert message[key] == "".join(delta.get(key, "") for delta in deltas) == expected
    assert off.choices[0].message.content == "7"


def test_tokenize_and_detokenize(http, model):
    tokens = http.post("/tokenize", json={"content": "é<|im_end|>"}).json()["tokens"]
    assert tokens == model.tokenize("é<|im_end|>")
    assert http.post("/detokenize", json={"tokens": tokens}).json() == {"content": "é<|im_end|>"}
    pieces = http.post("/tokenize", json={"content": "é<|im_end|>", "parse_special": True, "with_pieces": True})
    assert [entry["piece"] for entry in pieces.json()["tokens"]] == [[0xC3], [0xA9], "<|im_end|>"]


def test_models_health_and_metrics(http, client, model):
    assert [(entry.id, entry.max_model_len) for entry in client.models.list()] == [("tiny", 2048)]
    assert client.models.retrieve("any/name").id == "tiny"
    assert http.get("/health").json() == {"status": "ok"}
    metrics = http.get("/metrics").text
    assert f'bosal_completion_tokens_total{{model="tiny"}} {model.stats().completion_tokens}.0' in metrics
    assert 'bosal_http_responses_total{status="200"}' in metrics


@pytest.mark.external
@pytest.mark.parametrize("mode", ["TOOLS", "JSON", "JSON_SCHEMA"])
def test_instructor_extracts_a_model(client, model, mode):
    import instructor

    patched = instructor.from_openai(client, mode=instructor.Mode[mode])
    text = '{"colour": "red", "sure": true}'
    with saying(model, CALL.format("Verdict", text) if mode == "TOOLS" else text):
        verdict = patched.chat.completions.create(model="tiny", messages=list(HI), response_model=Verdict)
    assert verdict.model_dump() == {"colour": "red", "sure": True}


@pytest.mark.external
def test_replies_follow_openais_specification(http, model):
    import jsonschema

    def modern(schema):
        """The document still marks some fields with OpenAPI 3.0's `nullable`."""
        return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema

    components = json.loads((DATA / "openai-openapi.json").read_bytes(), object_hook=modern)["components"]

    def check(value, name):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        assert [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(value)] == []

    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    for extra in (
        {"max_tokens": 5},
        {"max_tokens": 5, "n": 2, "logprobs": 2},
        {"tools": TOOLS, "tool_choice": "required"},
    ):
        body = {"messages": HI, "seed": 1} | extra
        check(http.post(CHAT, json=body).json(), "CreateChatCompletionResponse")
        for chunk in chunks_of(http.post(CHAT, json=body | streamed)):
            check(chunk, "CreateChatCompletionStreamResponse")
    body = {"prompt": ["a", "b"], "max_tokens": 5, "logprobs": 2}
    check(http.post(TEXT, json=body).json(), "CreateCompletionResponse")
    for chunk in chunks_of(http.post(TEXT, json=body | streamed)):
        for choice in chunk["choices"]:  # these chunks share the whole reply's schema, which lacks their null
            choice["finish_reason"] = choice["finish_reason"] or "stop"
        check(chunk, "CreateCompletionResponse")
    check(http.get("/v1/models").json(), "ListModelsResponse")
    check(http.post(CHAT, json={}).json(), "ErrorResponse")


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_with_logprobs_scores_the_prompt(client, model, max_tokens):
    prompt = [model.tokenizer.eos, *model.tokenize("a long prompt, in several chunks. " * 12)]
    logits = model.logits(prompt).astype(float)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    model.generate(prompt, max_tokens=1)  # a cached prefix has no logits
    ends = {str(model.tokenizer.eos): 100}
    reply = client.completions.create(
        model="tiny", prompt=[prompt, prompt[:1]], echo=True, logprobs=1, max_tokens=max_tokens, logit_bias=ends
    )
    for choice, tokens in zip(reply.choices, (prompt, prompt[:1]), strict=True):
        following = [*tokens[1:], *[model.tokenizer.eos] * max_tokens]
        first, *rest = choice.logprobs.token_logprobs
        assert first is None and choice.logprobs.top_logprobs[0] is None
        assert rest == pytest.approx(expected[range(len(following)), following], abs=1e-4)
        best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
        assert best == pytest.approx(expected[: len(following)].max(axis=1), abs=1e-4)


def test_echoed_tokens_spell_the_text_at_their_offsets(client):
    options = {"echo": True, "logprobs": 0, "extra_body": {"regex": "[a-z]{5}"}}
    choice = client.completions.create(model="tiny", prompt="Once upon", **options).choices[0]
    tokens = choice.logprobs.tokens
    assert "".join(tokens).startswith(choice.text) and choice.text.startswith("Once upon")
    assert choice.logprobs.text_offset == [len("".join(tokens[:count])) for count in range(len(tokens))]


def test_a_reply_goes_on_from_the_assistants_prefix(http, model):
    start, options = {"role": "assistant", "content": "It is"}, {"seed": 3, "max_tokens": 9}
    prompt = model._runner.chat_format.prepare(HI, Options()).tokens
    expected = model.generate(model.detokenize(prompt, special=True) + "It is", **options).text
    for fields in (
        {"messages": [*HI, start | {"prefix": True}]},
        {"messages": [*HI, start], "continue_final_message": True, "add_generation_prompt": False},
    ):
        assert http.post(CHAT, json=fields | options).json()["choices"][0]["message"]["content"] == expected
    assert http.post(CHAT, json={"messages": HI, "continue_final_message": True}).status_code == 400
