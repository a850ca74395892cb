"""Outputs that cannot be written, and a config that is empty."""

import errno
import io
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fl_fair import load_run
from fl_fair.cli.main import COMMANDS, main
from fl_fair.core.errors import FlFairWarning, InputError, RunError
from fl_fair.core.storage import time, write_atomically
from tests.small_runs import SMALL, small_run

LOANS = str(Path(__file__).parents[1] / "cases" / "loans.csv")
AUDIT = ["audit", LOANS, "--label", "repaid", "--prediction", "approved", "--sensitive", "sex"]
TABLE = ["data=table", f"data.path={LOANS}", "data.label=repaid", "data.sensitive=sex"]
FULL = Path("/dev/full")
needs_full_disk = pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")


@pytest.fixture(scope="module")
def _stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("outputs") / "run"
    assert main(["run", *TABLE, "rounds=1", f"output_dir={path}"]) == 0
    return path


@pytest.fixture
def _with_run(_stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(_stored, "run")


@needs_full_disk
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("words", ["--help", "count --help"])
@pytest.mark.parametrize(
    ("redirection", "cause"),
    [(">/dev/full", errno.ENOSPC), (">&-", errno.EBADF), ("", errno.EPIPE)],
)
def test_a_process_whose_output_fails_says_so_once(redirection, cause, words, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed_pipe:
        ended = subprocess.run(
            ["sh", "-c", f"{shlex.quote(sys.executable)} -m fl_fair {words} {redirection}"],
            stdout=closed_pipe,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            check=False,
        )
    (message,) = ended.stderr.splitlines()
    assert f"standard output: {os.strerror(cause)}" in message
    assert ended.returncode == 1


@needs_full_disk
@pytest.mark.usefixtures("_with_run")
@pytest.mark.parametrize(
    ("command", "written"),
    [
        *(([name, "--help"], ".") for name in COMMANDS),
        ([*AUDIT, "--report", "a.html"], "a.html"),
        (["report", "run", "-o", "a.html"], "a.html"),
        (["compare", "run", "--report", "a.html"], "a.html"),
        (["predict", "run", LOANS], "."),
        (["run", "--cfg", "job"], "."),
    ],
)
def test_a_full_disk_on_standard_output_costs_no_file(command, written, monkeypatch, capsys):
    with FULL.open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(command) == 1
    assert capsys.readouterr().err.count("Cannot write to standard output") == 1
    assert Path(written).exists()


@needs_full_disk
def test_a_run_finishes_though_its_log_is_full(tmp_path, monkeypatch):
    with (
        FULL.open("w") as out,
        FULL.open("w") as err,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        assert main(["run", *SMALL, f"output_dir={tmp_path}"]) == 1
    assert load_run(tmp_path).status == "completed"
    assert (tmp_path / "report.html").is_file()


@pytest.mark.usefixtures("_with_run")
def test_redirected_output_is_utf8_whatever_the_locale(monkeypatch):
    header, first, *_ = Path(LOANS).read_text().splitlines()
    Path("new.csv").write_text(f"who,{header}\nZoë Łoś 李,{first}\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), encoding="cp1252"))
    assert main(["predict", "run", "new.csv", "--keep", "who"]) == 0
    assert "Zoë Łoś 李".encode() in raw.getvalue()


def refuse(monkeypatch, name, times):
    """As Windows does while a reader has the file open."""
    replace, refused = os.replace, []

    def refusing(source, target):
        if Path(target).name == name and len(refused) < times:
            refused.append(target)
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    return refused


def test_a_run_survives_a_brief_reader(tmp_path, monkeypatch):
    refused = refuse(monkeypatch, "rounds.csv", times=5)
    assert list(small_run(tmp_path).rounds["round"]) == [1, 2]
    assert len(refused) == 5


def test_a_reader_that_stays_is_an_error_that_keeps_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_text("old")
    refuse(monkeypatch, "a", times=1000)
    with pytest.raises(RunError, match="Access is denied"):
        write_atomically(path, "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_runs_unwritable_report_is_a_plain_warning_whose_advice_works(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(FlFairWarning, match="report") as caught:
        refuse(patch, "report.html", times=1000)
        assert small_run(tmp_path / "it's (1)", report=True).status == "completed"
    message = str(caught[-1].message)
    assert "report.html: Access is denied" in message
    assert "Error" not in message
    assert main(shlex.split(message.split("`")[1])[1:]) == 0


@pytest.mark.usefixtures("_with_run")
@pytest.mark.parametrize("page", ["a.html", f"{'long' * 100}.html"], ids=["refused", "long"])
@pytest.mark.parametrize(
    "command", [[*AUDIT, "--report"], ["report", "run", "-o"], ["compare", "run", "--report"]]
)
def test_an_unwritable_report_is_named(command, page, monkeypatch, capsys):
    refuse(monkeypatch, "a.html", times=1000)
    assert main([*command, page]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert page in message
    assert "Error" not in message


@pytest.mark.usefixtures("_with_run")
@pytest.mark.parametrize(
    ("text", "cause"), [("", "is empty"), ("# a\n", "is empty"), ("a", "holds no settings")]
)
@pytest.mark.parametrize(
    "command",
    [
        ["report", "run"],
        ["compare", "run"],
        ["predict", "run", LOANS],
        ["frontier", "run"],
        ["run", "--config-path", "run"],
        ["run", "-m", "--config-path", "run"],
        ["run", *TABLE, "output_dir=run", "resume=true"],
    ],
)
def test_a_config_without_settings_is_named(command, text, cause, capsys):
    Path("run/config.yaml").write_text(text)
    assert main(command) == 2
    message = capsys.readouterr().err
    assert "config.yaml" in message
    assert cause in message
    with pytest.raises(InputError, match=cause):
        load_run("run")


def test_an_empty_config_of_ones_own_is_named(tmp_path, capsys):
    (tmp_path / "config.yaml").touch()
    assert main(["run", "--config-path", str(tmp_path)]) == 2
    assert "config.yaml is empty" in capsys.readouterr().err
