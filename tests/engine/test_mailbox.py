import threading
from queue import Empty

import pytest

from bosal.engine import mailbox


def test_a_wait_that_is_cut_into_turns_as_on_windows_still_lasts_until_the_item(monkeypatch):
    monkeypatch.setattr(mailbox, "_LONGEST_WAIT", 0.001)
    box = mailbox.Mailbox()
    with pytest.raises(Empty):
        box.get(timeout=0.005)
    threading.Timer(0.05, box.put, ["late"]).start()
    assert box.get() == "late"
