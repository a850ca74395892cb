from pathlib import Path

import pytest

from fl_fair.experiments.config import ConfigSource, load_config
from fl_fair.paper import EXPERIMENTS
from fl_fair.paper.experiments import TABLES, plan_experiments
from fl_fair.paper.sections import figure4_section, figure6_section, section
from fl_fair.paper.tables import examples_section, table_section
from fl_fair.runs.comparison import Comparison, SeedGroup
from fl_fair.runs.reading import RunFiles
from tests.runs.made_up import made_up_run


def as_published(name, changes=None):
    """Runs that gave the paper's own figures, but for changes by a row's label."""
    rows = []
    for entry in TABLES[name].entries:
        summary = {**entry.figures, **(changes or {}).get(entry.label, {})}
        # With post-processing, no figure is read from the counts.
        settings = {**entry.settings, "postprocess": "budget"}
        rows.append(SeedGroup(settings, [RunFiles(Path(), {}, summary, (), "")]))
    return Comparison(list(TABLES[name].entries[0].settings), rows, [], [])


def missed(section):
    return [f"{check.claim}: {check.evidence}" for check in section.checks if not check.met]


def test_the_published_rows_add_up_but_for_the_papers_one_slip():
    slips = [
        (name, entry.label)
        for name, table in TABLES.items()
        for entry in table.entries
        for total, part in (("global_disparity", "redundant"), ("local_disparity", "masked"))
        if abs(entry.figures["unique"] + entry.figures[part] - entry.figures[total]) > 0.001
    ]
    assert slips == [("table4", "α = 0.25")]


def test_a_seed_that_was_still_improving_is_averaged_with_the_others(tmp_path):
    runs = [
        made_up_run(
            tmp_path / str(seed), seed=seed, right=right, summary=summary, partition={"alpha": 0.25}
        )
        for seed, (right, summary) in enumerate([(80, {}), (90, {"model_flaw": "improving"})])
    ]
    rows = section("table4", {"table4": runs}, quick=False).grid.rows
    (ours,) = (row for row in rows if row[1] == "ours")
    assert ours[-1].startswith("85.00")


def test_the_examples():
    section = examples_section()
    # 1 − H(0.9) = 0.5310
    assert section.grid.rows[4] == ["", "ours", "0.0000", "0.5310", "0.0000", "0.5310", "0.0000"]
    assert not missed(section)


@pytest.mark.parametrize(
    ("name", "label", "change", "miss"),
    [
        ("table2", "α = 0.2", {"masked": 0.0163}, "1 of 40 are not: masked at α = 0.2 (-0.0110)"),
        ("table2", "α = 0.2", {"group_client_information": 0.0590}, "I(Z;S) is within 0.001"),
        ("table3", "λ = 0", {"group_client_information": 0.0070}, "I(Z;S) is within 0.003"),
        ("table3", "λ = 1", {"unique": 0.2}, "λ = 1: masked dominates"),
        ("table3", "λ = 1", {"redundant": 0, "masked": 1e-12}, "λ = 1: masked dominates"),
        ("table4", "α = 0.4", {"unique": 0.04}, "unique at α = 0.4 (+0.0132)"),
        ("table1", "Scenario 1 + fairness", {"unique": 0.02}, "within 0.01 bits"),
        ("table1", "Scenario 2 + fairness", {"global_disparity": 0.04}, "0.0431 to 0.0400"),
    ],
)
def test_the_papers_figures_pass_and_one_change_is_reported(name, label, change, miss):
    assert not missed(table_section(name, as_published(name)))
    (found,) = missed(table_section(name, as_published(name, {label: change})))
    assert miss in found


def test_a_row_that_was_not_run_is_a_miss():
    whole = as_published("table4")
    (found,) = missed(table_section("table4", Comparison(whole.varying, whole.rows[1:], [], [])))
    assert found.endswith("not α = 0.25")


def test_what_the_paper_says_of_its_figures_holds_for_its_tables_and_can_fail():
    changes = {"Scenario 2": {"masked": 1}, "α = 0.6": {"unique": 1}, "λ = 1": {"masked": 0}}
    changes["α = 0.33"] = {"masked": 0.002}
    for change, misses in ((None, (0, 0)), (changes, (4, 1))):
        *three, fourth = (as_published(name, change) for name in TABLES)
        sections = (figure4_section(*three), figure6_section(fourth))
        assert tuple(len(missed(section)) for section in sections) == misses


def test_one_set_of_training_settings_and_shared_runs_made_once():
    planned = plan_experiments(EXPERIMENTS, ["seed=0"], ConfigSource())
    jobs = [job for each in planned.values() for job in each]
    defaults = load_config(["+experiment=paper"])
    for key in defaults.keys() - {"data", "partition", "regularizer"}:
        assert all(job.config[key] == defaults[key] for job in jobs), key
    for one in jobs:
        assert all((one.name == other.name) == (one.config == other.config) for other in jobs)
    # Table 1's Scenario 3 is Table 3's last row.
    assert len({job.name for job in jobs}) == len(jobs) - 1
