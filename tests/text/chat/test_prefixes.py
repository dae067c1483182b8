import pytest

from bosal.errors import InvalidRequest
from tests.text.chat.kit import CHATML, PING, TEMPLATES, Chat, user

START = {"role": "assistant", "content": "It is</s>", "prefix": True}


def test_a_prefix_is_plain_text_at_the_start_of_the_reply():
    chat = Chat(CHATML)
    assert chat.text([user("Hi"), START]) == chat.text("Hi") + "It is</s>"
    assert chat.controls_in([user("Hi"), START]) == chat.controls_in("Hi")


def test_a_prefix_follows_the_reasoning_and_the_reply_keeps_its_first_space():
    chat = Chat(CHATML + "<think>")
    assert chat.text([user("Hi"), START]).endswith("<think></think>It is</s>")
    assert chat.read(chat.prepare([user("Hi"), START]), " cold").parts == (" cold", "", [])


def test_a_call_may_follow_a_prefix():
    chat = Chat(TEMPLATES["hermes"])
    prompt = chat.prepare([user("Hi"), START], tools=[PING])
    output = ' time.<tool_call>{"name": "ping", "arguments": {}}</tool_call>'
    assert chat.accepts(prompt, output)
    assert chat.read(prompt, output).parts == (" time.", "", [("ping", {})])


def test_an_earlier_prefix_joins_its_reply():
    chat, rest = Chat(CHATML), {"role": "assistant", "content": " cold"}
    whole = {"role": "assistant", "content": "It is</s> cold"}
    assert chat.text([user("Hi"), START, rest, user("So?")]) == chat.text([user("Hi"), whole, user("So?")])


@pytest.mark.parametrize("options", [{"regex": "a"}, {"tools": [PING], "tool_choice": "required"}, {"reasoning": True}])
def test_what_binds_a_reply_from_its_start_is_refused(options):
    with pytest.raises(InvalidRequest, match="goes on from a prefix"):
        Chat(CHATML + "<think>").prepare([user("Hi"), START], **options)
