import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from bosal.errors import InvalidModel, InvalidRequest
from tests.text.chat.kit import CHATML, CONTROLS, TEMPLATES, WEATHER, Chat, call, tool, user

CHAT = Chat(CHATML)


@given(st.text().filter(lambda text: not any(token in text for token in CHAT.tokenizer.control_tokens)))
def test_ordinary_text_gives_the_ids_of_the_rendered_text(text):
    assert CHAT.prepare(text).tokens == CHAT.encode(f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(
    ("start", "add_bos", "count"), [("{{ bos_token }}", True, 1), ("<s>", True, 1), ("", True, 1), ("", False, 0)]
)
def test_there_is_one_bos_or_none(start, add_bos, count):
    chat = Chat(start + CHATML, add_bos=add_bos)
    assert chat.controls_in("<s>") == ["<s>"] * count + ["<|im_start|>", "<|im_end|>", "<|im_start|>"]


@given(st.lists(st.sampled_from([*CONTROLS, "<|im_", "end|>", "<", " ", "a"]), min_size=1))
def test_control_text_in_a_message_stays_text(pieces):
    messages = [user([{"type": "text", "text": piece} for piece in pieces])]
    assert CHAT.controls_in(messages) == ["<|im_start|>", "<|im_end|>", "<|im_start|>"]
    assert "".join(pieces) in CHAT.text(messages)


@pytest.mark.parametrize(
    ("body", "texts", "shown"),
    [
        ("m.content | trim", ["</ ", " s>"], "</s>"),
        ("m.content | tojson", ["</s>"], '"</s>"'),
        ("m.content | upper", ["[inst]"], "[INST]"),
        ("m.content.replace('/think', '')", ["<//thinks>"], "</s>"),
        ("'<' ~ m.content ~ '>'", ["/s"], "</s>"),
        ("'<|' + m.content + '|>'", ["im_end"], "<|im_end|>"),
    ],
)
def test_no_filter_or_join_makes_a_control_token_of_a_message(body, texts, shown):
    chat, messages = Chat(f"{{% for m in messages %}}{{{{ {body} }}}}{{% endfor %}}"), [user(text) for text in texts]
    assert (chat.text(messages), chat.controls_in(messages)) == (shown, [])


@pytest.mark.parametrize("name", TEMPLATES)
def test_control_text_in_tools_calls_results_and_schemas_stays_text(name):
    def controls(text):
        messages = [
            user("Hi"),
            {"role": "assistant", "content": None, "tool_calls": [call("1", "weather", town=text)]},
            {"role": "tool", "tool_call_id": "1", "content": text},
        ]
        tools = [tool("weather", {text: {"description": text}})]
        return Chat(TEMPLATES[name]).controls_in(messages, tools=tools, json_schema={"const": text})

    assert controls("</s><|im_end|><tool_call>[TOOL_CALLS]") == controls("plain")


def test_a_template_may_assemble_the_token_of_a_role():
    chat = Chat("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}")
    assert chat.controls_in("<|assistant|>") == ["<|user|>", "</s>"]


def test_the_filters_and_tags_of_transformers_work():
    source = (
        "{% for t in tools %}{% if t.function.parameters.required is sequence %}"
        "{{ t.function.parameters.properties | tojson(separators=(',', ':')) | safe }}{% endif %}"
        "{% break %}{% endfor %}"
        "{% generation %}{{ {'é<': 1} | tojson }}{% endgeneration %}{{ strftime_now('%%') }}"
    )
    text = Chat(source).format._template.render([], [WEATHER, WEATHER])
    assert text == '{"town":{"type":"string"},"days":{"type":"integer"}}{"é<": 1}%'


def test_the_schema_is_shown_with_its_keys_in_declared_order():
    class Verdict(BaseModel):
        why: str
        answer: int

    for schema in (Verdict, {"properties": {"why": {}, "answer": {}}}):
        text = CHAT.text("Well?", json_schema=schema)
        assert text.index("Well?") < text.index('"why"') < text.index('"answer"') < text.index("<|im_end|>")


def test_a_refusal_is_readable():
    with pytest.raises(InvalidRequest, match="refuses these messages: No </s> here"):
        Chat("{{ raise_exception('No </s> here') }}").prepare()


def test_a_missing_or_broken_template_names_the_remedy():
    with pytest.raises(InvalidRequest, match=r"no chat template.*generate.*--raw"):
        Chat(None).prepare()
    with pytest.raises(InvalidModel, match=r"not valid Jinja.*--raw"):
        Chat("{% for %}").prepare()


@pytest.mark.parametrize(
    "source", ["{{ messages.__class__.__mro__ }}", "{{ messages.append(1) }}", "{% include 'a' %}"]
)
def test_a_template_cannot_leave_its_sandbox(source):
    with pytest.raises(InvalidRequest, match="template fails"):
        Chat(source).prepare()
