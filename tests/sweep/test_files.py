import os
import subprocess
import sys

import numpy as np
import pytest

from torchbudget.core.files import Bundle, read_bundle, replacing, write_bundle, write_whole

KILLED = """
import os, sys
from torchbudget.core.files import replacing
assert "torch" not in sys.modules
with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    os._exit(9)
"""


def test_a_killed_writer_leaves_the_old_file_and_the_next_one_clears_up(tmp_path):
    write_whole(tmp_path / "a", b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "a"]).returncode == 9
    assert (tmp_path / "a").read_text() == "old"
    assert len(list(tmp_path.glob(".tmp-*"))) == 1
    (tmp_path / f".tmp-{'0' * 32}").touch()
    (tmp_path / ".tmp-notes").touch()
    with replacing(tmp_path / "live") as draft:
        draft.write_text("whole")
        write_whole(tmp_path / "b", b"")
    assert (tmp_path / "live").read_text() == "whole"
    assert {path.name for path in tmp_path.iterdir()} == {"a", "b", "live", ".tmp-notes"}


def test_a_failure_leaves_the_old_file_and_names_it(tmp_path):
    write_whole(tmp_path / "a", b"old")
    with pytest.raises(OSError, match=r"No space.*/a'"), replacing(tmp_path / "a"):
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_who_can_read_a_file(tmp_path):
    bundle, before = Bundle({"a": 1}, {"x": np.arange(3)}), os.umask(0o022)
    try:
        write_bundle(tmp_path / "open", bundle)
        write_bundle(tmp_path / "closed", bundle, private=True)
        write_bundle(tmp_path / "closed", bundle)
    finally:
        os.umask(before)
    assert (tmp_path / "open").stat().st_mode & 0o777 == 0o644
    assert (tmp_path / "closed").stat().st_mode & 0o777 == 0o600
    assert read_bundle(tmp_path / "closed").checksum() == bundle.checksum()
