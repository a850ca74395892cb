import numpy as np
import pytest

import fl_fair as ff
from fl_fair.report import tradeoff
from tests.report.pages import ODD_NAMES, audit_page, unfair


def test_the_page_opens_with_the_verdict_and_has_the_figures_worked_out_by_hand(tmp_path):
    page = audit_page(tmp_path, unfair())
    assert page.text("h1").startswith("Over") and "both" in page.text("h1")
    assert page.text("header").startswith("Audit · 2,000 rows · 2 sites · 2 groups")
    sections = [value for key, value in page.attributes if key == "id" and value.isalpha()]
    order = ["who", "action", "decomposition", "clients", "frontier", "settings"]
    assert [name for name in sections if name in order] == order
    # H(0.4) − (H(0.2) + H(0.6)) / 2 = 0.1245 bits
    assert page.row("Global disparity (bits)")[0] == page.row("Unique")[0] == "0.1245"
    assert page.row("Global gap (points)")[0] == "40.0"
    assert ["women", "1,000", "20.0%", "35.7%", "2.8%", "88.0%"] in page.rows
    assert page.row("north")[:3] == ["1,000", "90.0%", "0.1245"]
    assert page.row("Masked")[-1] == "within noise" != page.row("Unique")[-1]
    assert sum("(in-sample)" in text for text in page.pieces("frontier", "svg")) == 2
    assert "bits" not in page.text("who") and "400 more of group women" in page.text("who")
    assert {"20.0%", "200 of 1,000", "Site north"} <= set(page.pieces("header", "svg"))


def test_users_text_stays_text_in_tables_and_figures(tmp_path):
    page = audit_page(tmp_path, unfair(ODD_NAMES, groups=("_a$b$", "</svg><b>")))
    assert "script" not in page.tags
    assert set(ODD_NAMES) <= set(page.pieces("clients", "table"))
    assert {*ODD_NAMES, "_a$b$", "</svg><b>"} <= set(page.pieces("clients", "svg"))


def test_control_characters_are_spelled_out(tmp_path):
    page = audit_page(tmp_path, unfair(["a\u202eb", "c\x00\ud800"]))
    for place in ("table", "svg"):
        assert {"a\\u202eb", "c\\x00\\ud800"} <= set(page.pieces("clients", place))


def test_a_thousand_clients_come_worst_first_with_the_rest_folded_away(tmp_path):
    table = np.random.default_rng(0).poisson(15, (2, 1000, 1, 2))
    table[:, 617, 0] = [[60, 2], [2, 60]]
    page = audit_page(tmp_path, ff.Counts(table, clients=[f"site {n}" for n in range(1000)]))
    listed = [row for row in page.rows if row[0].startswith("site ") and ":" not in row[0]]
    assert len(listed) == 1000
    assert listed[0][0] == "site 617" and "beyond noise" in listed[0]
    assert "within noise" in listed[1]
    assert sum(text.startswith("site ") for text in page.pieces("clients", "details")) == 985
    assert "site 617: 0" in page.pieces("impact")
    assert {"Beyond noise (1)", "Within noise (999)"} <= set(page.pieces("clients", "svg"))
    assert "needs the true labels" in page.text("frontier")


def test_a_fair_model_on_small_clients_is_said_to_be_within_noise(tmp_path):
    page = audit_page(tmp_path, ff.Counts(np.random.default_rng(1).poisson(3, (2, 30, 2, 2))))
    measured, _, floor, badge = page.row("Local disparity (bits)")
    assert float(measured) > 0.01 and float(floor) > 0.01 and badge == "within noise"
    assert "over budget" not in page.text()
    assert "price of evening out chance" in page.text("frontier")


def test_weighted_counts_make_no_claim_about_noise(tmp_path):
    counts = unfair()
    page = audit_page(tmp_path, ff.Counts(counts.array * 1.37, row_counts=counts.array))
    assert "2,000 weighted rows" in page.text("header")
    assert page.row("Global disparity (bits)") == ["0.1245"]
    assert "within noise" not in page.text().lower() and "beyond noise" not in page.text().lower()


def test_a_disparity_with_no_groups_to_compare_is_not_shown_as_zero(tmp_path):
    table = unfair().array * np.eye(2, dtype=int)[:, :, None, None]
    page = audit_page(tmp_path, ff.Counts(table, clients=["north", "south"]))
    assert page.row("Local disparity (bits)") == ["–"]
    assert page.row("north") == ["500", "88.0%", "one group"]
    assert "no two groups can be compared" in page.pieces("decomposition", "svg")


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 1, 2, 2), {"global_budget": None, "local_budget": None}),
        ((9, 2, 2, 2), {"notion": "equal_opportunity", "global_budget": 0, "local_budget": 0}),
        ((3, 2, 3, 3), {"unit": "gap", "local_notion": "equalized_odds", "group_blind": True}),
        ((2, 3, 2, 2), {"local_budget": {0: 0.01, 2: 0.04}, "global_budget": None}),
    ],
)
def test_every_variant_gets_a_frontier_and_no_undefined_number(tmp_path, shape, options):
    page = audit_page(tmp_path, ff.Counts(np.random.default_rng(2).poisson(20, shape)), **options)
    assert page.pieces("frontier", "svg").count("This model") == min(
        shape[1], 2
    )  # One client has no surface.
    assert not {"nan", "nan%", "inf", "None"} & set(page.text().split())


def test_a_constant_model_is_flagged(tmp_path):
    page = audit_page(tmp_path, ff.Counts(unfair().array * [1, 0]))
    assert "only by predicting one class" in page.text("h1")


def test_a_failed_solver_costs_only_the_frontier(tmp_path, monkeypatch):
    def fail(*_):
        raise ff.SolverError("No answer passed.")

    monkeypatch.setattr(tradeoff, "solve_each", fail)
    with pytest.warns(ff.FlFairWarning, match="leaves out the frontier"):
        page = audit_page(tmp_path, unfair())
    assert "No answer passed" in page.text("frontier")
    assert page.pieces("clients", "svg") and not page.pieces("frontier", "svg")


def test_the_parts_of_an_undefined_disparity_are_not_shown_as_zero(tmp_path):
    array = np.zeros((2, 2, 2, 2), dtype=int)
    array[0, :] = [[40, 10], [10, 40]]
    page = audit_page(tmp_path, ff.Counts(array))
    assert [page.row(part)[0] for part in ("Unique", "Redundant", "Masked")] == ["–"] * 3
    assert "0.0000 bits" not in page.text("decomposition")


def test_a_page_of_noisy_counts_says_what_the_noise_cost_and_that_a_seed_is_not_private(tmp_path):
    page = audit_page(tmp_path, unfair().with_noise(0.3, seed=1))
    assert "error bars" in page.text("privacy") and "not private" in page.text("header")
    assert "(about " in page.text("who") and "privacy noise" in page.text("frontier")
