"""Writing files: permissions, links, two writers at once, and other people's files."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fl_fair.core.errors import InputError, RunError
from fl_fair.core.storage import make_folder, write_atomically
from fl_fair.core.text import spreadsheet_text


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("before", [0o600, 0o640, 0o664])
def test_an_overwrite_keeps_the_mode_and_the_link(before, tmp_path):
    (tmp_path / "real").mkdir()
    real, link = tmp_path / "real" / "a", tmp_path / "link"
    real.write_text("old")
    real.chmod(before)
    link.symlink_to(real)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert (real.read_text(), mode(real)) == ("new", before)
    assert list(real.parent.iterdir()) == [real]


def test_a_new_file_follows_the_umask_unless_it_is_private(tmp_path):
    write_atomically(path := tmp_path / "a", "x")
    assert mode(path) == 0o644
    write_atomically(path, "y", private=True)
    assert mode(path) == 0o600


def test_a_private_folder_is_closed_unless_it_holds_files_already(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "used" / "inner").mkdir(parents=True)
    for name, expected in {"above/new": 0o700, "empty": 0o700, "used": 0o755}.items():
        make_folder(tmp_path / name, private=True)
        assert mode(tmp_path / name) == expected
    assert mode(tmp_path / "above") == 0o755


def test_of_several_writers_without_overwrite_one_succeeds(tmp_path):
    path = tmp_path / "a"
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(write_atomically, path, str(n), overwrite=False) for n in range(8)]
    (winner,) = (n for n, each in enumerate(tries) if not isinstance(each.exception(), InputError))
    assert [each.read_text() for each in tmp_path.iterdir()] == [str(winner)]


def test_the_folder_is_synced_once_the_file_is_in_it(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    write_atomically(path := tmp_path / "a", "x")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(RunError, match="not a plain file"):
        write_atomically(pipe, "x")
    assert Path(pipe).is_fifo()


def test_a_number_is_no_formula():
    for number in ("+4915112345", "-1.5", "-1,5", "-2e-07"):
        assert spreadsheet_text(number) == number
    for formula in ("+49+1", "-1-1", "+e1", "=1", "@a", "+1\n=2", "-2+cmd|' /C calc'!A0"):
        assert spreadsheet_text(formula) == f"'{formula}"
