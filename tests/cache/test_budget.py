from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bosal.cache.budget import Budget
from bosal.errors import InvalidRequest


@given(st.integers(0, 100), st.integers(0, 100), st.integers(0, 10_000), st.integers(1, 64))
def test_pages_and_slots_together_stay_within_the_budget(page_bytes, slot_bytes, spare, sequences):
    total = page_bytes + slot_bytes + spare
    budget = Budget.divide(total, SimpleNamespace(page_bytes=page_bytes, slot_bytes=slot_bytes), sequences, 1000)
    assert budget.pages >= 1 and budget.slots >= 1
    assert budget.pages * page_bytes + budget.slots * slot_bytes <= total


def test_a_budget_too_small_for_one_page_is_refused():
    with pytest.raises(InvalidRequest, match=r"100 bytes.* 5,000"):
        Budget.divide(100, SimpleNamespace(page_bytes=4000, slot_bytes=1000), 8, 1000)


def test_large_slots_are_not_starved_for_pages_that_no_request_can_use():
    budget = Budget.divide(4 * 1010, SimpleNamespace(page_bytes=1, slot_bytes=1000), 8, 640)
    assert (budget.slots, budget.pages) == (4, 40)
