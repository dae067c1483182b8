import tracemalloc
from itertools import count
from types import SimpleNamespace

import psutil
import pytest

from bosal.errors import ContextExceeded, InvalidModel, InvalidRequest
from bosal.text.chat import budget, sandbox, template
from tests.text.chat.kit import Chat, user

BIG = "{% set s = 'a' * 100000 %}"


def repeated(start, step, end="{{ n.v }}", times=99):
    loop = f"{{% for i in range({times}) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}{end}"


ENDLESS = [
    "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% for a in range(99999) recursive %}{% if loop.depth < 4 %}{{ loop(range(99999)) }}{% endif %}{% endfor %}",
    "{% set r = range(40000) | list %}{{ r | reject('in', r) | list }}",
    "{{ ([[0]] * 50000) | sum(start=[]) | length }}",
]
HUGE = [
    *(repeated("'a'", step) for step in ("n.v ~ n.v", "n.v + n.v", "n.v * 2", "[n.v, n.v] | join", "n.v | tojson")),
    *(repeated("'a'", step) for step in ("'%s%s' % (n.v, n.v)", "'{0}{0}'.format(n.v)", "n.v.replace('a', 'aa')")),
    *(repeated("[0]", step) for step in ("n.v + n.v", "[n.v, n.v]", "(n.v, n.v)", "{1: n.v, 2: n.v}", "[n.v] * 2")),
    *(
        repeated("[0]", step)
        for step in ("dict(a=n.v, b=n.v)", "[n.v] | batch(2, n.v) | list", "cycler(n.v, n.v).items")
    ),
    repeated("3", "n.v * n.v"),
    repeated("()", "(n.v,)", "{{ {n.v: 1} | length }}", times=99999),
    "{% macro f() %}{{ f(varargs, varargs) }}{% endmacro %}{{ f() }}",
    *(
        BIG + body
        for body in (
            "{% for i in range(99999) %}{{ s }}{% endfor %}",
            "{{ s.replace('a', s) }}",
            "{{ s | replace(new=s, old='') }}",
            "{{ s | join(s) }}",
            "{{ s.join(s) }}",
            "{{ range(99999) | map('string') | join(d=s) }}",
            "{{ range(99999) | map(attribute='x', default=s) | join }}",
            "{{ ([namespace(s=s)] * 9999) | join(attribute='s') }}",
            "{{ [s] * 9999 }}",
            "{{ ('%(s)s' * 999) % {'s': s} }}",
            "{{ ('{0}' * 999).format(s) }}",
            "{{ s.translate({97: s}) }}",
            "{{ s | wordwrap(1, wrapstring=s) }}",
            "{{ s | replace('a', '\\n') | indent(999, blank=true) }}",
            "{{ s.replace('a', '\\t').expandtabs(999) }}",
            "{{ (s | safe).replace('a', s) }}",
            "{{ range(99999) | list | tojson(separators=('a' * 900, '')) }}",
            "{{ s | int(base=16) }}",
            "{{ s.strip(s) }}",
        )
    ),
    "{{ 'a' * 10 ** 12 }}",
    "{{ [[]] * 10 ** 9 }}",
    "{{ 9 ** (9 ** 9) }}",
    "{{ 'a' | center(999999999999) }}",
    "{{ 'a'.ljust(10 ** 12) }}",
    "{{ '%999999999999s' % 'a' }}",
    "{{ '%(a)999999999999s' % {'a': 1} }}",
    "{{ '%.*f' | format(999999999, 1) }}",
    "{{ '%999999999999s' is odd }}",
    "{{ '{:999999999999}'.format('a') }}",
    "{{ '{0[}]:{1}}'.format({'}': 1}, 10 ** 12) }}",
    "{{ range(10 ** 12) | list }}",
]


@pytest.mark.parametrize("source", ENDLESS)
def test_a_template_that_runs_on_is_stopped(source, monkeypatch):
    monkeypatch.setattr(budget, "MOST_SECONDS", 0.05)
    with pytest.raises(InvalidRequest, match="template was stopped"):
        Chat(source).prepare()


@pytest.mark.parametrize("source", HUGE)
def test_a_huge_value_is_refused_before_it_is_built(source, monkeypatch):
    monkeypatch.setattr(budget, "MOST_CHARACTERS", 500_000)
    chat = Chat(source)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequest, match=r"template was stopped: (?!it runs|it takes)"):
            chat.prepare()
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "body",
    [
        "{% set n = namespace(v=0) %}{% for i in range(999) %}{% set n.v = namespace(v=n.v, s=s[i:]) %}{% endfor %}",
        "{% macro f() %}{% for i in range(999) %}{{ [s] }}{% endfor %}{% endmacro %}{{ f() }}",
        "{% for c in s * 9 %}{{ loop.length }}{% endfor %}",
    ],
)
def test_many_large_values_are_stopped_by_their_memory(body, monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", 40 * 2**20)
    with pytest.raises(InvalidRequest, match="more than 40 MiB of memory"):
        Chat("{% set s = '語' * 1000000 %}" + body).prepare()


def test_memory_that_other_threads_take_is_not_held_against_a_template(monkeypatch):
    gigabytes = count()
    monkeypatch.setattr(psutil.Process, "memory_info", lambda process: SimpleNamespace(rss=next(gigabytes) << 30))
    monkeypatch.setattr(budget, "AUDIT_SECONDS", -1)
    source = "{% for m in messages %}{% set n = namespace(text=m.content | trim) %}{{ n.text + '.' }}{% endfor %}"
    texts = [f"{number:>5}" * 1000 for number in range(400)]
    rendered = Chat(source).format._template.render([user(text) for text in texts])
    assert rendered == "".join(text.strip() + "." for text in texts)
    assert next(gigabytes) > 400


def test_a_huge_document_exceeds_the_context_and_the_template_is_not_blamed():
    with pytest.raises(ContextExceeded, match="32,000,001 characters"):
        Chat("{{ messages[0].content }}").format._template.render([user("a" * 32_000_001)])


def test_a_long_conversation_may_be_gathered_piece_by_piece():
    source = (
        "{% set n = namespace(all=[], text='') %}{% for m in messages %}{% set n.all = n.all + [m] %}"
        "{% set n.text = n.text + m.content %}{% endfor %}{{ n.all | map(attribute='content') | join }}{{ n.text }}"
    )
    texts = [f"{number} " * 20 for number in range(3000)]
    assert Chat(source).format._template.render([user(text) for text in texts]) == "".join(texts) * 2


def test_a_namespace_does_not_show_what_it_holds():
    assert Chat(repeated("0", "namespace(a=n.v, b=n.v)", "{{ n }}{{ messages[0].content }}")).text() == "<Namespace>Hi"


def test_a_huge_template_is_refused():
    with pytest.raises(InvalidModel, match="more than 250,000 characters"):
        Chat("a" * (template.MOST_SOURCE_CHARACTERS + 1)).prepare()


def test_indents_cannot_blow_a_tool_up_in_memory(monkeypatch):
    monkeypatch.setattr(budget, "MOST_CHARACTERS", 100_000)
    deep = [0] * 20_000
    for _ in range(80):
        deep = [deep]
    tracemalloc.start()
    try:
        with pytest.raises(budget.LimitExceeded), budget.Budget():
            sandbox.to_json(deep, indent=4)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("test", ["not n.found %}", "n.found %}{% else %}"])
def test_a_search_with_a_flag_ends_when_the_flag_is_set(test, monkeypatch):
    body = f"{{% if {test}{{{{ i }}}}{{% set n.found = i > 1 %}}{{% endif %}}"
    search = f"{{% for i in range(99999) %}}{body}{{% endfor %}}"
    monkeypatch.setattr(budget, "MOST_SECONDS", 1)
    chat = Chat(f"{{% for m in messages %}}{{% set n = namespace(found=false) %}}{search}{{% endfor %}}")
    assert chat.format._template.render([user("Hi")] * 500) == "012" * 500
