"""The filters, tests and methods that can take far more memory or time than their operands weigh.

Each is refused before it runs. Any other is checked by its result.
"""

import re
from collections.abc import Callable
from string import Formatter
from typing import Any

from bosal.text.chat.budget import ITEM_WEIGHT, LimitExceeded, check_size, current

MOST_WIDTH = 1000
MOST_FOR_SLOW_STEPS = 20_000
WIDE_FIELD = re.compile(r"%[-#+ 0]*+(?:\d{0,3}\.)?(?:\d{4}|\*)")
WIDE_NAMED_FIELD = re.compile(r"\)[-#+ 0]*+(?:\d{0,3}\.)?\d{4}")
WIDE_SPECIFICATION = re.compile(r"\d{4}|\{")

Check = Callable[..., None]  # takes the subject and the arguments, as the step itself does


def _heaviest(*arguments: Any, **keywords: Any) -> int:
    return max(map(current().weigh, (*arguments, *keywords.values())), default=0)


def _widest(*arguments: Any, **keywords: Any) -> int:
    return max(abs(one) if isinstance(one, int) else _heaviest(one) for one in (0, *arguments, *keywords.values()))


def _refuse_width() -> None:
    raise LimitExceeded(f"it pads, strips or searches a text by more than {MOST_WIDTH} characters")


def narrow(subject: Any, /, *arguments: Any, **keywords: Any) -> None:
    """The arguments are widths, or texts that are tried at each position of the subject."""
    if (arguments or keywords) and _widest(*arguments, **keywords) > MOST_WIDTH:
        _refuse_width()


def _indenting(subject: Any, /, *arguments: Any, **keywords: Any) -> None:
    _splitting(subject)
    check_size(len(str(subject).splitlines()) * _widest(*arguments, **keywords))


def _splitting(subject: Any, /, sep: Any = None, *arguments: Any, **keywords: Any) -> None:
    pieces = subject.count(sep) if isinstance(subject, str) and isinstance(sep, str) else _heaviest(subject) // 2
    check_size(pieces * ITEM_WEIGHT)


def _splitting_backwards(subject: Any, /, sep: Any = None, maxsplit: Any = -1) -> None:
    narrow(subject, sep)
    _splitting(subject, sep)


def _slow(subject: Any, /, *arguments: Any, **keywords: Any) -> None:
    """These may take quadratic time, or write an argument for each character."""
    if (size := _heaviest(subject)) > MOST_FOR_SLOW_STEPS:
        raise LimitExceeded(f"it wraps, translates or marks up more than {MOST_FOR_SLOW_STEPS:,} characters")
    check_size(size * _widest(*arguments, **keywords))


def _replacing(subject: Any, /, old: Any, new: Any, count: Any = None) -> None:
    check_size(str(subject).count(str(old)) * len(str(new)))


def percent(subject: Any, /, *arguments: Any, **keywords: Any) -> None:
    if isinstance(subject, str):
        is_named = "%(" in subject  # only then can one value be written twice
        if WIDE_FIELD.search(subject) or (is_named and WIDE_NAMED_FIELD.search(subject)):
            _refuse_width()
        check_size(subject.count("%") * (MOST_WIDTH + (_heaviest(*arguments, **keywords) if is_named else 0)))


def _percent_filter(subject: Any, /, *arguments: Any, **keywords: Any) -> None:
    percent(str(subject), *arguments, **keywords)


def _braces(subject: Any, /, *arguments: Any, **keywords: Any) -> None:
    check_size(subject.count("{") * (MOST_WIDTH + _heaviest(*arguments, **keywords)))
    if any(WIDE_SPECIFICATION.search(specification or "") for _, _, specification, _ in Formatter().parse(subject)):
        _refuse_width()


FILTERS: dict[str, Check] = {
    **dict.fromkeys(("batch", "center", "round", "slice", "tojson", "trim"), narrow),
    **dict.fromkeys(("pprint", "striptags", "urlize", "wordwrap"), _slow),
    "format": _percent_filter,
    "indent": _indenting,
    "replace": _replacing,
    "title": _splitting,
    "urlencode": _splitting,
    "wordcount": _splitting,
}
TESTS: dict[str, Check] = dict.fromkeys(("odd", "even", "divisibleby"), percent)  # they apply % to any subject
METHODS: dict[str, Check] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "strip", "lstrip", "rstrip"), narrow),
    **dict.fromkeys(("rfind", "rindex", "rpartition"), narrow),
    **dict.fromkeys(("split", "splitlines"), _splitting),
    **dict.fromkeys(("expandtabs", "striptags", "translate", "unescape"), _slow),
    **dict.fromkeys(("format", "format_map"), _braces),
    "replace": _replacing,
    "rsplit": _splitting_backwards,
}
BARRED_METHODS = {"encode", "to_bytes", "fromkeys", "maketrans"}  # no prompt needs bytes or tables
