import pytest

from fl_fair.cli.main import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_quick_mode_is_labelled_and_continues(tmp_path, capsys):
    cheap = ["--quick", "training.batch_size=4096", "training.epochs=1"]
    assert main(["reproduce", "table3", *cheap]) == 0
    output = capsys.readouterr().out
    ours = [float(line.split()[1]) for line in output.splitlines() if line.split()[:1] == ["ours"]]
    # I(Z;S) follows from the split alone, so it needs no training to match Table 3.
    assert ours == pytest.approx([0.0035, 0.0113, 0.0299, 0.0846, 0.2409], abs=0.003)
    assert "not judged" in output
    assert "\nmet " not in output
    folder = tmp_path / "outputs" / "paper-quick"
    page = (folder / "paper.html").read_text()
    assert "<h1>Quick mode" in page
    assert "training.batch_size=4096" in page

    assert main(["reproduce", "table3", *cheap]) == 0
    again, messages = capsys.readouterr()
    assert again == output
    assert "Jobs: 5, of which 5 finished before" in messages


def test_figures_are_drawn_and_a_failed_run_leaves_its_experiment_without_a_result(
    tmp_path, capsys
):
    # Adult has too few women for an alpha of 0.9.
    cheap = ["--quick", "-o", "out", "training.batch_size=4096", "training.epochs=1"]
    assert main(["reproduce", "examples", "figure6", "partition.alpha=0.9", *cheap]) == 1
    output, messages = capsys.readouterr()
    assert "Example 2" in output
    assert "no result" in output
    assert "1 of 1 jobs failed" in messages

    assert main(["reproduce", "figure3", *cheap]) == 0
    lines = capsys.readouterr().out.splitlines()
    accuracies = next(line for line in lines if line.startswith("Scenario 3  ")).split()[2:6]
    # With the label the xor of group and client, a locally fair model can do no better than to
    # predict each client's more common label.
    free, no_global, no_local, neither = map(float, accuracies)
    assert free == 100
    assert neither <= no_local < 80
    assert neither <= no_global
    for name in ("figure3.png", "figure3.pdf", "figure3_group_from_label.png"):
        assert (tmp_path / "out" / name).stat().st_size > 10_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tabel2"], "Did you mean 'table"),
        (["table2", "sead=1"], "no setting sead"),
        (["output_dir=a"], "--output-dir"),
    ],
)
def test_bad_input(tmp_path, capsys, arguments, message):
    assert main(["reproduce", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
