"""federation.secure=all: the figures of the sites' own tables, without those tables."""

import json
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from flwr.app import ConfigRecord
from scipy.stats import chi2_contingency

import fl_fair as ff
from fl_fair.analysis.summed import ALL_SITES, LocalSum
from fl_fair.cli.main import main
from fl_fair.data.summed import figures_of
from fl_fair.federation import messages
from fl_fair.privacy.policy import KINDS
from fl_fair.runs.comparison import compare
from fl_fair.runs.summary import delivered_figures
from fl_fair.training.method import encode
from tests.deployment.federations import SCHEMA, SITES
from tests.secure.tapped import Tapped

ALL, WEIGHTS = "federation.secure=all", "federation.secure=weights"
PARITY = "statistical_parity"
ROUNDING = 1 / (2 * np.log(2))  # of local disparity at most, in bits times rows


def federation(leads, *, groups=2, classes=2, rows=1500):
    """At each site, group 0 is ahead in the input by its lead. The sites' mixes differ."""
    rng, parts = np.random.default_rng(0), []
    for site, lead in enumerate(leads):
        group = rng.choice(groups, rows, p=rng.dirichlet([6] * groups))
        x = rng.normal(size=rows) + lead * (group == 0)
        y = np.digitize(x + rng.normal(0, 0.3, rows), np.linspace(-1, 1, classes + 1)[1:-1])
        parts.append(pd.DataFrame({"x": x, "z": group, "y": y, "site": f"s{site}"}))
    return pd.concat(parts, ignore_index=True)


def simulate(frame, *overrides):
    quick = ["model=logistic", "training.learning_rate=0.1", "rounds=2", "data.positive=1"]
    quick.append("data.client=site")
    return ff.run(*quick, *overrides, data=frame, label="y", sensitive="z")


@pytest.mark.parametrize(
    ("notion", "groups", "classes"),
    [("statistical_parity", 2, 2), ("equalized_odds", 3, 3), ("equal_opportunity", 3, 2)],
)
def test_every_round_has_the_figures_of_the_sites_own_tables(notion, groups, classes):
    frame = federation([1, -1, 0.5], groups=groups, classes=classes, rows=600)
    options = [f"notion={notion}", "training.validate=true"]
    summed, plain = (simulate(frame, mode, *options) for mode in (ALL, WEIGHTS))
    assert plain.rounds["masked"].min() > 1e-3
    exact = ["global_disparity", "unique", "redundant", "accuracy", "ceiling_accuracy"]
    for key in [*exact, "validation_loss"]:
        assert summed.rounds[key].to_numpy() == pytest.approx(plain.rounds[key], abs=1e-6)
    for key in exact[:3]:
        assert summed.summary[key] == pytest.approx(plain.summary[key], abs=1e-6)
    cells = plain.counts[-1].array
    compared = cells[:, :, 1].sum() if notion == "equal_opportunity" else cells.sum()
    for key in ("local_disparity", "masked"):
        rounding = ROUNDING / compared
        assert summed.rounds[key].to_numpy() == pytest.approx(plain.rounds[key], abs=rounding)
        assert summed.summary[key] == pytest.approx(plain.summary[key], abs=rounding)
    floors = summed.rounds["local_noise_floor"], plain.rounds["local_noise_floor"]
    assert floors[0].to_numpy() == pytest.approx(floors[1].to_numpy(), rel=0.15)
    assert summed.counts[-1].clients == (ALL_SITES,) and summed.summary["worst_client_gap"] is None
    assert (summed.counts[-1].array == plain.counts[-1].array.sum(1, keepdims=True)).all()


def test_opposite_gaps_that_the_pooled_table_hides_are_a_concern():
    budgets = ["bound.global_budget=0.04", "bound.local_budget=null"]
    summary = simulate(federation([1, -1, 0]), ALL, *budgets).summary
    assert (summary["outcome"], summary["sites_with_concern"]) == ("concern", 2)
    assert not summary["concerns"] and summary["checks"]["global"]["status"] == "met"
    assert "federation.secure=weights" in summary["advice"]["command"]


def test_the_advice_keeps_the_tables_hidden_while_sums_can_help():
    frame, options = federation([1, 1, 1]), [ALL, "rounds=6", "data.use_sensitive=true"]
    summary = simulate(frame, *options).summary
    assert "Each of the 3 sites has a concern" in " ".join(summary["diagnosis"])
    assert summary["advice"]["command"] == "postprocess=budget bound.local_budget=null"
    fixed = simulate(frame, *options, *summary["advice"]["command"].split()).summary
    assert fixed["postprocessed"]["sites_with_concern"] == 0


@pytest.mark.parametrize(
    ("notion", "local"),
    [("equal_opportunity", "statistical_parity"), ("statistical_parity", "equal_opportunity")],
)
def test_a_site_without_rows_for_one_notion_is_judged_by_the_other(notion, local):
    frame = federation([0, 0, 2], rows=1000)
    frame.loc[frame["site"] == "s2", "y"] = 0
    options = f"notion={notion}", f"bound.local_notion={local}", "bound.unit=gap"
    options += "bound.local_budget=0.3", "bound.global_budget=null", "training.threshold=0.3"
    summed, plain = (simulate(frame, mode, *options).summary for mode in (ALL, WEIGHTS))
    assert summed["checks"]["local"]["status"] == plain["checks"]["local"]["status"]
    assert summed["outcome"] == plain["outcome"] and summed["outcome"] in ("over", "concern")
    assert summed["sites_with_concern"] == 1


@pytest.mark.parametrize("unit", [1, 0.1])
def test_the_summed_moments_do_not_tell_how_the_values_are_dealt(unit):
    def summed(parts):
        moments = ({"count": len(x), "mean": x.mean(), "variance": x.var()} for x in parts)
        described = ({"columns": {"x": {"moments": each}}} for each in moments)
        digits = sum(figures_of(each, ["x"], bins=False)["moments x"] for each in described)
        return [sum(int(digit) * 10 ** (6 * at) for at, digit in enumerate(row)) for row in digits]

    rng = np.random.default_rng(0)
    values = rng.integers(-20, 90, 700) * unit
    dealt = [summed(np.split(rng.permutation(values), [181, 410])) for _ in range(5)]
    assert all(each == dealt[0] for each in dealt)


def local_sum(tables, rng):
    terms = (
        LocalSum.of_site(ff.Counts(cells.reshape(2, 1, 1, 2)), PARITY, rng, sites=len(tables))
        for cells in tables
    )
    return LocalSum(*np.sum(list(terms), axis=0))


@pytest.mark.parametrize("sites", [2, 3, 4, 9, 50])
def test_the_sum_is_the_g_statistic_to_within_one_however_many_sites_round(sites):
    rng = np.random.default_rng(sites)
    tables = rng.multinomial(2000, [0.3, 0.2, 0.2, 0.3], sites).reshape(-1, 2, 2)
    tests = [chi2_contingency(t, correction=False, lambda_="log-likelihood") for t in tables]
    total, exact = local_sum(tables, rng), sum(test.statistic for test in tests)
    assert total.statistic == pytest.approx(exact, abs=1)
    assert total.limits[0] < exact * ROUNDING / total.rows < total.limits[1]
    assert total.mean == pytest.approx(sites, rel=0.05)


@pytest.mark.parametrize("flagged", [0, 1, 12, 25])
def test_the_mean_does_not_tell_of_a_site_where_all_get_one_decision(flagged):
    table = ff.Counts(np.array([[2, 0], [25 - flagged, flagged]]).reshape(2, 1, 1, 2))
    assert LocalSum.of_site(table, PARITY, np.random.default_rng(0), sites=2).mean == 1


def test_a_search_of_all_tables_that_fit_the_sums_singles_out_no_sites_own():
    """Three small sites, and a coordinator who knows the seed of their shuffles."""
    sizes, favoured = np.array([[9, 14], [12, 10], [8, 15]]), np.array([[2, 9], [6, 4], [3, 11]])

    @cache
    def term(site, *own):
        cells = np.stack([sizes[site] - own, own], axis=1).reshape(2, 1, 1, 2)
        rng = np.random.default_rng(site)
        return np.array(LocalSum.of_site(ff.Counts(cells), PARITY, rng, sites=3))

    def summed(tables):
        return sum(term(site, *own) for site, own in enumerate(tables)).tolist()

    fitting, published = [], summed(favoured)
    for first, second in product(np.ndindex(*sizes[0] + 1), np.ndindex(*sizes[1] + 1)):
        third = favoured.sum(axis=0) - first - second
        if (third >= 0).all() and (third <= sizes[2]).all():
            tables = first, second, tuple(third)
            if summed(tables) == published:
                fitting.append(tables)
    for site, candidates in enumerate(zip(*fitting, strict=True)):
        gaps = np.diff(np.array(candidates) / sizes[site])
        assert len(set(candidates)) >= 20 and gaps.min() < 0 < gaps.max()


def test_no_site_masks_if_it_was_told_of_more_sites_than_the_sum_has(tmp_path, monkeypatch):
    sent = messages.requests_for

    def inflated(nodes, kind, request):
        told = replace(request.instructions, clients=1000)
        return sent(nodes, kind, request._replace(instructions=told))

    monkeypatch.setattr(messages, "requests_for", inflated)
    with pytest.raises(ff.InputError, match="at least 1000 sites, and this sum has 3"):
        Tapped(tmp_path).run(ALL)


def test_no_site_masks_if_one_has_other_instructions(tmp_path):
    def instruct(site, kind, round, message):
        if (site, kind) == ("site-b", messages.TRAIN):
            silencing = {"instruction": encode(np.zeros((2, 2)), ""), "state": b""}
            message.content["fl-fair.method"] = ConfigRecord(silencing)

    sites = Tapped(tmp_path)
    with pytest.raises(ff.InputError, match=r"site-a refuses.*other settings"):
        sites.run(ALL, "strategy=budget", "bound.local_budget=null", tap=instruct)
    assert sites.answered(messages.MASK, 1) == []


def test_a_run_that_stopped_in_its_first_round_resumes_with_the_same_sites_only(tmp_path):
    def interrupt(site, kind, round, message):
        if kind == messages.EVALUATE:
            raise KeyboardInterrupt

    sites, folder = Tapped(tmp_path), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt), pytest.warns(match="2 of 3"):
        sites.run(ALL, folder=folder, sites=SITES[:2], tap=interrupt)
    sites.wire.clear()
    with pytest.raises(ff.RunError, match="over site-a and site-b"):
        sites.run(ALL, folder=folder)
    assert {each.kind for each in sites.wire} == {messages.DESCRIBE}


def test_the_summed_descriptions_give_the_encoding_of_the_sites_own():
    frame = federation([1, 0, 0]).assign(
        huge=lambda rows: 3e11 + rows["x"] * 1e9,
        tiny=lambda rows: -1e-4 * rows["x"].abs().clip(0.1),
        gaps=lambda rows: rows["x"].where(rows["site"] != "s0"),
        code=lambda rows: rows["site"].str[1].astype(int),
        same=7.1,
    )
    with pytest.warns(ff.FlFairWarning, match="'code' is not used"):
        summed, plain = (simulate(frame, mode, "rounds=1") for mode in (ALL, WEIGHTS))
    ours, theirs = (json.loads((run.path / "encoding.json").read_text()) for run in (summed, plain))
    assert any(column["edges"] for column in theirs["numeric"])
    for own, expected in zip(ours.pop("numeric"), theirs.pop("numeric"), strict=True):
        scale = {key: pytest.approx(expected[key], rel=1e-9) for key in ("mean", "scale")}
        assert own == expected | scale
    assert ours == theirs


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    sites = Tapped(tmp_path_factory.mktemp("sites"), secure="all", send=list(KINDS))
    fix = ["postprocess=budget", "bound.local_budget=null", "training.class_weights=balanced"]
    return sites, sites.run(ALL, "rounds=2", "training.validate=true", *fix, report=True)


def test_no_reply_shows_a_prediction_a_loss_or_a_mean(deployed):
    sites, _ = deployed
    table = r"((training-|validation-|score-)?counts)\.(groups|classes|array)"
    sender = r"sender\.(name|training_rows|test_rows|description)"
    sums = r"sum\.(kept|boxes|seeds|(offer|terms)\..*)"
    public = rf"{sender}|metrics.num-examples|{sums}|masked.words|{table}"
    fields = pd.Series(sorted(set().union(*sites.fields().values())))
    assert fields[~fields.str.fullmatch(public)].tolist() == []
    replies = [messages.read_reply(each.reply) for each in sites.wire]
    tables = [cells for reply in replies for cells in reply.counts.values()]
    assert len(tables) > 20 and all(cells[..., 0].any() > cells[..., 1:].any() for cells in tables)
    described = [reply.introduction.description for reply in replies if reply.introduction]
    names = {"format_version", "conventions", "dropped_rows", "groups", "classes", "columns"}
    assert set().union(*described) == names
    columns = [column for each in described for column in each["columns"].values()]
    assert set().union(*columns) == {"kind", "missing", "categories"}


def test_each_site_has_its_own_report_and_the_run_has_none_of_theirs(deployed):
    sites, run = deployed
    own = []
    for site in SITES:
        (folder,) = (sites.folder / f"{site}.state" / "reports").iterdir()
        page = (folder / "report.html").read_text()
        assert f"{site}, with the rule" in page and "whether the model has learnt" in page
        assert "Set a fairness budget" not in page
        assert f"{site}, before the rule" in (folder / "before_the_rule.html").read_text()
        own.append(json.loads((folder / "report.json").read_text()))
    local = np.average([a["global_disparity"] for a in own], weights=[a["rows"] for a in own])
    rounding = ROUNDING / sum(a["rows"] for a in own)
    assert run.summary["postprocessed"]["local_disparity"] == pytest.approx(local, abs=rounding)
    named = [path.name for path in run.path.iterdir() if b"site-a" in path.read_bytes()]
    assert sorted(named) == ["checkpoint.safetensors", "rule.json", "sums.json"]


def test_its_one_rule_decides_rows_that_name_no_site():
    frame = federation([1, 1, 1], rows=500)
    run = simulate(frame, ALL, "postprocess=budget", "bound.local_budget=null")
    rows = frame.drop(columns="site")
    for site in ("s0", "s2"):
        assert np.array_equal(run.predict(rows), run.predict(rows, client=site))
    with pytest.raises(ff.InputError, match="does not know the client"):
        run.predict(rows, client="s3")


def test_no_command_takes_the_pooled_table_for_one_sites(deployed, capsys):
    _, run = deployed
    assert "All rows are at one" not in (run.path / "report.html").read_text()
    assert main(["frontier", str(run.path)]) == 2 and "secure=all" in capsys.readouterr().err
    assert not compare([run.path]).left_out
    row = delivered_figures(run)
    assert row["local_disparity"] == run.summary["postprocessed"]["local_disparity"]
    assert "worst_client_accuracy" not in row


class Watching(ff.Method):
    def observe(self, counts, reports):
        self.clients = counts.clients


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ("postprocess=budget", "bound.local_budget=null"),
        ("strategy=budget", "bound.local_budget=null"),
        ("training.keep=best training.select_by=budget", "bound.local_budget=null"),
        ("bound.local_budget={site-a:0.01}", "by name"),
        (f"strategy._target_={__name__}.Watching", "Watching"),
        ("strategy=fairfed", "fairfed"),
        ("bound.family=derived", "bound.family"),
        ("training.report_loss=true", "report_loss"),
        ("federation.fraction=0.7", "fraction"),
        ("data.person=job", "data.person"),
        (f"privacy=dp {SCHEMA}", "privacy=dp"),
    ],
)
def test_what_needs_one_sites_table_is_refused_before_any_message(tmp_path, overrides, name):
    sites = Tapped(tmp_path)
    with pytest.raises(ff.InputError, match=f"{name}.*federation.secure="):
        sites.run(ALL, *overrides.split())
    assert sites.wire == []


def test_a_policy_that_demands_it_refuses_less_and_passes_its_dry_run(tmp_path, capsys, caplog):
    with pytest.raises(ff.InputError, match=r"requires federation\.secure=all"):
        Tapped(tmp_path, secure="all").run()
    assert main(["site", str(tmp_path / "site-a.yaml"), "--dry-run", "model=logistic"]) == 0
    shown = capsys.readouterr()
    assert "whatever was predicted" in shown.out and "stood in for its peers" in shown.out
    assert "own report" not in shown.err + caplog.text  # It would be in a folder that is gone.
