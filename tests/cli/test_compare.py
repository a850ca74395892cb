import csv
import json
import math

import pytest

from fl_fair.cli.main import main
from tests.runs.made_up import made_up_run
from tests.small_runs import small_run

HOSTILE = r"=1+1 <script>$\frac$"


@pytest.fixture
def sweep(tmp_path):
    for number, name in enumerate((HOSTILE, "plain")):
        for alpha in (-1, 0.5):
            for seed, right in enumerate((70, 90)):
                path = tmp_path / "sweep" / f"{number}_{alpha}_{seed}"
                made_up_run(path, seed=seed, right=right, partition={"name": name, "alpha": alpha})
    return tmp_path / "sweep"


def table(capsys, *arguments):
    assert main(["compare", "--format", "csv", *map(str, arguments)]) == 0
    captured = capsys.readouterr()
    return list(csv.DictReader(captured.out.splitlines())), captured.err


def test_table_page_and_figures(sweep, tmp_path, capsys):
    made_up_run(sweep / "<b>unfinished", summary={"status": "interrupted"})
    rows, messages = table(capsys, sweep, "--figures", tmp_path / "plot.pdf")
    assert [(row["partition"], row["partition.alpha"]) for row in rows] == [
        (name, alpha) for name in (f"'{HOSTILE}", "plain") for alpha in ("-1", "0.5")
    ]
    # The prediction is the group with probability p, which gives 1 − H(p) bits.
    bits = [1 + p * math.log2(p) + (1 - p) * math.log2(1 - p) for p in (0.7, 0.9)]
    assert float(rows[0]["unique_mean"]) == pytest.approx(sum(bits) / 2)
    assert float(rows[0]["accuracy_std"]) == pytest.approx(0.1 * math.sqrt(2))
    assert "unfinished: Its status is interrupted" in messages
    page = (sweep / "comparison.html").read_text()
    assert page.count("<svg") == 2
    assert '80.00<span class="muted"> ± 14.14' in page
    assert "&lt;b&gt;unfinished" in page
    assert "<script>" not in page
    for name in ("decomposition", "tradeoff"):
        assert (tmp_path / f"plot-{name}.pdf").read_bytes().startswith(b"%PDF")


def test_a_postprocessed_run_shows_the_delivered_model(tmp_path, capsys):
    runs = [
        small_run(tmp_path / name, f"postprocess={name}", report=False)
        for name in ("none", "budget")
    ]
    rows, _ = table(capsys, *(run.path for run in runs))
    assert [row["figures_of"] for row in rows] == ["trained model", "post-processed model"]
    summary = json.loads((runs[1].path / "summary.json").read_text())
    assert float(rows[0]["unique_mean"]) == summary["unique"]
    assert float(rows[1]["unique_mean"]) == summary["postprocessed"]["unique"] < summary["unique"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "There is no folder nowhere"),
        (["--columns", "acuracy"], "Did you mean 'accuracy'"),
        (["--against", "partition"], "Here that is: partition.alpha"),
        (["--report", "summary.json"], "must be an .html file"),
        (["--figures", "plot.gif"], ".png, .svg or .pdf"),
    ],
)
def test_bad_input(sweep, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(sweep)
    assert main(["compare", str(sweep), *arguments]) == 2
    assert message in capsys.readouterr().err
