"""A slip at one site of several, which every way into the package must notice."""

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.analysis.measures import backwards_clients
from fl_fair.cli.main import main
from fl_fair.federation import counts_record
from fl_fair.federation.record import check_codes, read_record
from tests.postprocessed_runs import loans, loans_run

COLUMNS = "--sensitive sex --label y --client site"
FIX = f"fix rows.csv {COLUMNS} --score score --threshold 0.5 -o rule.json"
QUICK = "model=logistic", "rounds=1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows():
    """South has 7% of them, which no figure of all rows would show."""
    rng, size = np.random.default_rng(0), 4000
    sex, score = rng.choice(["f", "m"], size), rng.random(size).round(4)
    return pd.DataFrame(
        {
            "site": rng.choice(["east", "north", "south"], size, p=[0.5, 0.43, 0.07]),
            "sex": sex,
            "age": rng.integers(18, 80, size),
            "score": score,
            "y": (rng.random(size) < score).astype(int),
            "pred": (score >= 0.5).astype(int),
        }
    )


def at_south(rows, **changes):
    south = rows.site == "south"
    return rows.assign(**{name: rows[name].mask(south, new) for name, new in changes.items()})


def who(rows):
    return {"sensitive_features": rows.sex, "clients": rows.site}


def said(capsys, rows, command, status=2):
    rows.to_csv("rows.csv", index=False)
    assert main(command.split()) == status
    return " ".join("".join(capsys.readouterr()).split())


def test_percentages_are_refused_at_fitting_and_at_deciding(rows, capsys):
    wrong, fair = at_south(rows, score=100 * rows.score), ff.BudgetClassifier()
    with pytest.raises(ff.InputError, match=r"'south' do not.*two scales"):
        fair.fit(wrong.score, rows.y, **who(rows))
    fair.fit(rows.score, rows.y, **who(rows)).save("rule.json")
    with pytest.raises(ff.InputError, match="those of 'south' run from"):
        fair.predict(wrong.score, **who(rows))
    apply = "apply rule.json rows.csv --score score --client-column site"
    assert "those of 'south' run from" in said(capsys, wrong, apply)
    said(capsys, wrong, f"{apply} --any-scale", status=0)
    assert fair.set_params(any_scale=True).fit(wrong.score, rows.y, **who(rows)).rule_.bins


@pytest.mark.parametrize("column", ["score", "y"])
def test_no_rule_is_fitted_to_a_site_that_runs_backwards(rows, capsys, column):
    wrong = at_south(rows, **{column: 1 - rows[column]})
    with pytest.raises(ff.InputError, match="fewer labels 1 at client south,"):
        ff.BudgetClassifier().fit(wrong.score, wrong.y, **who(rows))
    assert "fewer labels '1' at client south," in said(capsys, wrong, FIX)


def test_scores_that_run_backwards_everywhere_are_not_blamed_on_some_sites(rows):
    rows = pd.concat([rows[rows.site != "south"], rows[rows.site == "south"][:20]])
    with pytest.raises(ff.InputError, match=r"fewer labels 1, but .* Check pos_label"):
        ff.BudgetClassifier().fit(1 - rows.score, rows.y, **who(rows))


def test_few_people_with_many_rows_do_not_run_backwards_by_chance():
    rng, people = np.random.default_rng(0), np.arange(3000).repeat(20)
    score = rng.random(3000)
    labels = (rng.random(3000) < 0.3 + 0.4 * score)[people]
    options = {"sensitive_features": people % 2, "clients": people // 30}

    def turned(**persons):
        counts = ff.Counts.from_predictions(labels, score[people] > 0.5, **options, **persons)
        return backwards_clients(counts)

    assert turned() and not turned(persons=people)


@pytest.mark.parametrize("weight", [None, 1000.0])
@pytest.mark.parametrize("pos_label", [0, 1])
def test_an_audit_names_a_site_whose_predictions_are_swapped(rows, weight, pos_label):
    def flagged(predictions):
        weights = weight and np.full(len(rows), weight)
        options = {"sample_weight": weights, "pos_label": pos_label, **who(rows)}
        return ff.audit(ff.Counts.from_predictions(rows.y, predictions, **options)).cautions

    assert flagged(at_south(rows, pred=1 - rows.pred).pred)["backwards"] == ("south",)
    assert "backwards" not in flagged(np.random.default_rng(1).permutation(rows.pred))


def test_an_audit_with_a_swapped_site_is_not_within(rows):
    def audited(predictions):
        counts = ff.Counts.from_predictions(rows.y, predictions, **who(rows))
        return ff.audit(counts, global_budget=0.02, local_budget=0.02)

    assert audited(rows.pred).outcome == "within"
    swapped = audited(at_south(rows, pred=1 - rows.pred).pred)
    assert swapped.outcome == "unproven"
    assert "swapped at site south" in swapped.verdict


@pytest.mark.parametrize("columns", [["y", "pred"], ["y"]])
def test_classes_in_another_code_within_one_table(rows, capsys, columns):
    wrong = at_south(rows, **{name: rows[name] + 1 for name in columns})
    with pytest.raises(ff.InputError, match=r"different codes.*\[1, 2\] in .* client 'south'"):
        ff.Counts.from_predictions(wrong.y, wrong.pred, pos_label=1, **who(rows))
    options = {"pos_label": 1, "as_written": True, **who(rows)}
    assert ff.Counts.from_predictions(wrong.y, wrong.pred, **options).classes == (0, 1, 2)
    audit = f"audit rows.csv {COLUMNS} --prediction pred --positive 1"
    assert "client 'south'" in said(capsys, wrong, audit)
    said(capsys, wrong, f"{audit} --no-merge-spellings", status=0)


def test_the_way_out_of_other_classes_works_for_counts_files(rows, capsys):
    wrong = at_south(rows, y=rows.y + 1, pred=rows.pred + 1)
    for site in ("north", "south"):
        count = f"count rows.csv {COLUMNS} --prediction pred -o {site}.json"
        said(capsys, wrong[wrong.site == site], count, status=0)
    frontier = "frontier north.json south.json --size 2 --positive 1"
    assert "--no-merge-spellings" in said(capsys, rows, frontier)
    said(capsys, rows, f"{frontier} --no-merge-spellings", status=0)
    counts = ff.read_counts("north.json", "south.json", pos_label=1, merge_spellings=False)
    assert counts.classes == ("0", "1", "2")


@pytest.mark.parametrize("classes", [3, 4, 10])
def test_clients_with_skewed_labels_are_not_taken_for_other_codes(classes):
    rng = np.random.default_rng(classes)
    for clients, size in [(3, 300), (20, 30), (500, 5)] * 10:
        mixes = rng.dirichlet(np.full(classes, 0.5), clients)
        labels = np.concatenate([rng.choice(classes, size, p=mix) for mix in mixes])
        wrong = rng.random(len(labels)) < 0.2
        predictions = np.where(wrong, rng.integers(classes, size=len(labels)), labels)
        counts = ff.Counts.from_predictions(
            labels,
            predictions,
            sensitive_features=np.resize(["f", "m"], len(labels)),
            clients=np.repeat(range(clients), size),
        )
        assert counts.rows == clients * size


@pytest.mark.parametrize(
    ("column", "other"), [("site", str.title), ("sex", str.upper), ("sex", "{} ".format)]
)
def test_two_spellings_of_one_name_are_refused_in_python(rows, column, other):
    rows.loc[::2, column] = rows.loc[::2, column].map(other)
    with pytest.raises(ff.InputError, match=r"has both .* write them alike"):
        ff.Counts.from_predictions(rows.y, rows.pred, **who(rows))
    with pytest.raises(ff.InputError, match=r"has both .* write them alike"):
        ff.BudgetClassifier().fit(rows.score, rows.y, **who(rows))


@pytest.mark.parametrize("value", ["", " ", "NA", "None"])
def test_an_empty_group_is_no_group_unless_it_is_said_to_be(rows, value):
    rows.loc[::9, "sex"] = value
    with pytest.raises(ff.InputError, match="as_group"):
        ff.Counts.from_predictions(rows.y, rows.pred, **who(rows))
    counts = ff.Counts.from_predictions(rows.y, rows.pred, as_group=[value], **who(rows))
    assert value in counts.groups


def test_the_advice_on_two_codes_is_whole(rows):
    wrong = at_south(rows, sex=rows.sex.map({"f": "w", "m": "x"}))
    with pytest.raises(ff.InputError, match=r"as_group=\['w', 'x'\]"):
        ff.Counts.from_predictions(rows.y, rows.pred, **who(wrong))
    assert ff.Counts.from_predictions(rows.y, rows.pred, as_group=["w", "x"], **who(wrong)).rows


def test_a_label_that_names_a_bad_outcome_is_asked_about_everywhere(rows):
    label, declared = rows.y.rename("defaulted"), {"groups": ["f", "m"], "classes": [0, 1]}
    for private in ({}, {"epsilon": 1}):
        with pytest.raises(ff.InputError, match="'defaulted' speaks of a bad outcome"):
            counts_record(label, rows.pred, sensitive_features=rows.sex, **declared, **private)
    with pytest.raises(ff.InputError, match="'defaulted' speaks of a bad outcome"):
        ff.BudgetClassifier(cost_ratio=2).fit(rows.score, label, **who(rows))


def test_clients_that_declare_other_classes_are_refused(rows):
    def record(shift):
        declared = {"groups": ["f", "m"], "classes": [shift, shift + 1], "client": shift}
        sent = counts_record(None, rows.pred + shift, sensitive_features=rows.sex, **declared)
        return read_record(*sent.values())

    with pytest.raises(ff.InputError, match="declare different classes: 0 and 1, and 1 and 2"):
        check_codes([record(0), record(1)])
    undeclared = counts_record(None, rows.pred + 1, sensitive_features=rows.sex, client=1)
    with pytest.raises(ff.InputError, match="class 2, which the others do not declare"):
        check_codes([record(0), read_record(*undeclared.values())])


def test_a_declared_record_keeps_rows_without_a_label(rows):
    columns = rows.y.mask(rows.age < 40), rows.pred
    declared = {"groups": ["f", "m"], "classes": [0, 1], "client": 0}
    sent = counts_record(*columns, sensitive_features=rows.sex, **declared)
    expected = ff.Counts.from_predictions(*columns, sensitive_features=rows.sex)
    assert read_record(*sent.values()).counts == expected
    assert expected.labelled.rows == (rows.age >= 40).sum()


def test_no_shared_row_fails_a_private_run():
    table = loans(600)[["income", "sex", "repaid"]].assign(part=["train", "test"] * 300)
    twice = pd.concat([table, table[::-1].assign(part="test")])
    schema = "data.schema={income:{mean:50,scale:12},sex:[Female,Male],repaid:['no','yes']}"
    private = "privacy=dp", "privacy.epsilon=3", "data.split_column=part", schema
    sites = {"a": twice, "b": table}
    run = ff.run(*QUICK, *private, data=sites, label="repaid", sensitive="sex")
    assert run.status == "completed"


def test_a_rule_knows_a_name_in_another_spelling(rows):
    fair = ff.BudgetClassifier().fit(rows.score, rows.y, **who(rows))
    other = rows.assign(sex=rows.sex.str.upper(), site=rows.site + " ")
    assert (fair.predict(rows.score, **who(other)) == fair.predict(rows.score, **who(rows))).all()


def test_a_code_for_an_unknown_age_is_put_in_no_band(rows, capsys):
    wrong, bands = at_south(rows, age=8888), "--sensitive age --bands age=50"
    said(capsys, rows, FIX.replace("--sensitive sex", bands), status=0)
    apply = "apply rule.json rows.csv --score score --client-column site"
    assert "give --missing=8888 --unknown average" in said(capsys, wrong, apply)
    said(capsys, wrong, f"{apply} --missing=8888 --unknown average", status=0)

    settings, roles = (*QUICK, "data.bands={age:[50]}"), {"label": "y", "sensitive": "age"}
    with pytest.raises(ff.InputError, match=r"8888 in the column 'age'.*data.missing_codes"):
        ff.run(*settings, data=wrong, **roles)
    with pytest.warns(ff.FlFairWarning, match="have no group"):
        run = ff.run(*settings, "data.missing_codes={age:[8888]}", data=wrong, **roles)
    assert run.counts[-1].groups == ("<50", "≥50")


def test_sites_that_share_rows_are_refused_unless_people_are_named():
    table, roles = loans(1000).drop(columns="bank"), {"label": "repaid", "sensitive": "sex"}
    table["debt"] = np.random.default_rng(0).random(len(table))
    shuffled = table[300:].sort_values("job", ascending=False)
    with pytest.raises(ff.InputError, match="About 40% of the rows of 'a' are also at other"):
        ff.run(*QUICK, data={"a": table[:500], "b": shuffled}, **roles)
    sites = {"a": table[:500].reset_index(), "b": shuffled.reset_index()}
    assert ff.run(*QUICK, "data.person=index", data=sites, **roles).status == "completed"
    coarse = table.drop(columns="debt").round(-1)
    assert ff.run(*QUICK, data={"a": coarse[:500], "b": coarse[500:]}, **roles).counts


def test_an_input_in_another_unit_at_one_site_or_in_a_smaller_one(tmp_path):
    run, table = loans_run(tmp_path, "rounds=6"), loans()
    stored = ff.load_run(run.path)
    assert len(stored.predict_proba(table)) == len(table)
    west = table.assign(income=table.income.mask(table.bank == "west", 12 * table.income))
    with pytest.raises(ff.InputError, match="Most numbers in 'income' at 'west' are far"):
        stored.predict(west)
    with pytest.raises(ff.InputError, match="Most numbers in 'income' are far"):
        stored.predict(table.assign(income=table.income / 12))
