import os
import subprocess
import sys

import pytest
from filelock import lock_descriptor

from bosal.files.writing import CannotWrite, atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and signals")

KILLED = """
import os, pathlib, sys
from bosal.files.writing import atomically
with atomically(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), 9)
"""


def write(path, text, **options):
    with atomically(path, **options) as draft:
        draft.write_text(text)


def test_kills_lose_nothing_and_their_drafts_do_not_pile_up(tmp_path):
    write(path := tmp_path / "file", "old")
    others = [f".{'0' * 32}.partial", ".mine.lock", ".mine.partial"]
    for name in others:
        (tmp_path / name).write_text("not a draft")
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", KILLED, path], check=False).returncode == -9
        assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("old", 6)
    write(path, "new")
    assert sorted(each.name for each in tmp_path.iterdir()) == [*others, "file"]


def test_a_draft_in_use_is_left_alone(tmp_path):
    with atomically(tmp_path / "first") as draft:
        draft.write_text("1")
        write(tmp_path / "second", "2")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"first": "1", "second": "2"}


def test_a_draft_is_not_itself_locked_since_some_file_systems_then_refuse_writes(tmp_path):
    with atomically(tmp_path / "file") as draft, draft.open("wb") as file:
        assert lock_descriptor(file.fileno(), blocking=False)


def test_links_and_permissions_stay(tmp_path):
    write(path := tmp_path / "file", "old")
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    write(link, "new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o640)
    write(path, "secret", private=True)
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(CannotWrite, match="not a regular file"):
        write(pipe, "text")
    assert pipe.is_fifo()
