import gzip
import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir

from fl_fair.core.errors import InputError
from fl_fair.data.clients import load_site
from fl_fair.data.datasets import acs_income, compas, heart
from fl_fair.data.description import describe
from fl_fair.tables.reader import read_table
from tests.data.config import ROOT, SPLIT, agree, data, load, partition, real_data

ONE = partition("iid", clients=1)


@pytest.fixture(autouse=True)
def publisher(monkeypatch, tmp_path):
    """A loopback server in the publishers' place. Maps an address's path to a zip's members."""
    zips = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in zips:
                self.send_error(404)
                return
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w") as archive:
                for name, content in zips[self.path].items():
                    archive.writestr(name, content)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(packed.getvalue())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(heart, "URL", f"{address}/heart.zip")
        monkeypatch.setattr(compas, "URL", f"{address}/compas.zip")
        monkeypatch.setattr(acs_income, "URL", address + "/{year}/{state}.zip")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield zips
        server.shutdown()


def cells(clients):
    encoding = agree(clients)
    rows = [encoding.apply(client.train) for client in clients]
    return [np.bincount(2 * r.groups + r.labels, minlength=4).tolist() for r in rows]


def test_adult_is_the_published_data():
    folder = ROOT / "fl_fair/data/datasets/_adult_files"
    for name, digest in (
        ("adult.data", "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d"),
        ("adult.test", "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05"),
    ):
        content = gzip.decompress((folder / f"{name}.gz").read_bytes())
        assert hashlib.sha256(content).hexdigest() == digest
    clients = load(data("adult"), ONE, evaluate_on="all")
    assert cells(clients) == [[14423, 1769, 22732, 9918]]
    assert (agree(clients).groups, agree(clients).uses_group) == (("Female", "Male"), True)


def test_adult_loses_no_input_to_tiny_clients():
    assert agree(load(data("adult"), partition("iid", clients=1000))).width == 108
    blind = agree(load(data("adult", sensitive=["sex", "race"], use_sensitive=False)))
    assert (blind.width, blind.uses_group, blind.groups[-1]) == (101, False, ("Male", "White"))


def test_synthetic_data():
    rows = load(data("synthetic", rows=200_000), ONE)[0].train.dataset
    assert np.array_equal(rows.groups, rows.numbers[:, 0] > 0)
    for label, mean, covariance in ((0, -2, [[10, 1], [1, 3]]), (1, 2, [[5, 1], [1, 5]])):
        x = rows.numbers[rows.labels == label]
        np.testing.assert_allclose(x.mean(axis=0), mean, atol=0.05)
        np.testing.assert_allclose(np.cov(x.T), covariance, atol=0.2)
    rows = load(data("synthetic", group_from="label"), ONE)[0].train.dataset
    assert np.mean(rows.groups == rows.labels) == pytest.approx(0.85, abs=0.015)


def test_heart_download(publisher, monkeypatch, tmp_path, capsys):
    text = "".join(f"{40 + n},{n % 2},1,120,0,0,?,150,0,.7,1,0,3,{n % 5}\n" for n in range(20))
    digest = hashlib.sha256(text.encode()).hexdigest()
    monkeypatch.setattr(heart, "SHA256", dict.fromkeys(heart.SHA256, digest))
    names = [f"processed.{hospital}.data" for hospital in heart.SHA256]
    with pytest.raises(InputError, match=r"404.*put processed\.cleveland\.data, .* into .*heart"):
        load(data("heart"))
    publisher["/heart.zip"] = dict.fromkeys(names, text + text)
    with pytest.raises(InputError, match="checksum"):
        load(data("heart"))
    assert not list((tmp_path / "cache/fl-fair/heart").iterdir())
    publisher["/heart.zip"] = dict.fromkeys(names, text)
    load(data("heart"))
    output = capsys.readouterr()
    assert (output.out, "Downloading" in output.err) == ("", True)
    publisher.clear()
    assert cells(load(data("heart", exclude="chol"), evaluate_on="all")) == [[2, 8, 2, 8]] * 4
    with pytest.raises(InputError, match=r"not a folder with processed\.cleveland\.data"):
        load(data("heart", path=str(tmp_path)))


def test_the_real_hospitals(tmp_path):
    folder = real_data("heart")
    source = data("heart", path=str(folder))
    counts = cells(load(source, evaluate_on="all"))
    assert [sum(hospital) for hospital in counts] == [303, 294, 123, 200]
    assert (counts[2][:2], sum(counts[3][:2])) == ([0, 10], 6)
    packed = tmp_path / "processed.va.data.gz"
    packed.write_bytes(gzip.compress((folder / "processed.va.data").read_bytes()))
    site = load_site(data("heart"), packed, SPLIT, name=None, seed=0, evaluate_on="test")
    assert (site.name, describe(site)) == ("va", describe(load(source)[3]))


COMPAS = """\
name,sex,age,race,juv_fel_count,decile_score,juv_misd_count,juv_other_count,priors_count,\
days_b_screening_arrest,c_charge_degree,is_recid,decile_score,priors_count,two_year_recid
kept,Male,20,African-American,0,7,1,0,3,-30,F,1,7,3,1
kept,Female,30,African-American,1,2,0,1,0,30,M,0,2,0,0
kept,Male,40,African-American,0,3,0,0,1,0,F,1,3,1,0
kept,Male,50,Caucasian,0,9,0,0,8,-1,F,1,9,8,1
kept,Female,60,Hispanic,0,1,0,0,0,-1,M,0,1,0,0
early,Male,21,Caucasian,0,1,0,0,0,-31,F,0,1,0,0
late,Male,22,Caucasian,0,1,0,0,0,31,F,0,1,0,0
undated,Male,23,Caucasian,0,1,0,0,0,,F,0,1,0,0
no case,Male,24,Caucasian,0,1,0,0,0,0,F,-1,1,0,0
traffic,Male,25,Caucasian,0,1,0,0,0,0,O,0,1,0,0
"""


@pytest.fixture
def compas_file(monkeypatch, tmp_path):
    (path := tmp_path / compas.FILE).write_text(COMPAS)
    monkeypatch.setattr(compas, "SHA256", compas.checksum(read_table(path, required=["race"])))
    return path


def test_compas_is_filtered_and_no_input_gives_the_label_away(compas_file):
    def loaded(**options):
        return load(data("compas", path=str(compas_file.parent), **options), ONE, evaluate_on="all")

    encoding, layout = agree(loaded()), loaded()[0].train.dataset.layout
    assert encoding.groups == ("African-American", "Not African-American")
    assert (encoding.classes, cells(loaded())) == (("recidivism", "no recidivism"), [[1, 2, 1, 1]])
    assert layout.order == [
        *("age", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"),
        *("c_charge_degree", "race", "sex"),
    ]
    assert "decile_score" in loaded(use_score=True)[0].train.dataset.layout.numeric
    assert cells(loaded(other_races="drop")) == [[1, 2, 1, 0]]
    assert agree(loaded(other_races="keep")).groups == ("African-American", "Caucasian", "Hispanic")
    with pytest.raises(InputError, match=r"other_races.*merge"):
        loaded(other_races="all")


def test_compas_download_and_changed_files(publisher, compas_file, tmp_path):
    with pytest.raises(InputError, match=r"404.*put compas-scores-two-years\.csv from it into"):
        load(data("compas"), ONE)
    publisher["/compas.zip"] = {f"master/{compas.FILE}": COMPAS.replace("Male,20", "Male,19")}
    with pytest.raises(InputError, match="checksum"):
        load(data("compas"), ONE)
    assert not list((tmp_path / "cache/fl-fair/compas").iterdir())
    publisher["/compas.zip"] = {f"master/{compas.FILE}": COMPAS.replace("kept", "anonymous")}
    assert cells(load(data("compas"), ONE, evaluate_on="all")) == [[1, 2, 1, 1]]
    compas_file.write_text(COMPAS.replace("F,1,7,3,1", "F,1,7,4,1"))
    with pytest.raises(InputError, match="2 columns called 'priors_count'"):
        load(data("compas", path=str(compas_file)), ONE)
    with pytest.raises(InputError, match=r"no file .*absent\.csv"):
        load(data("compas", path=str(tmp_path / "absent.csv")), ONE)


def test_the_real_compas_file():
    def counted(**options):
        source = data("compas", path=str(real_data("compas")), **options)
        return cells(load(source, ONE, evaluate_on="all"))

    assert counted() == [[1661, 1514, 1148, 1849]]
    assert counted(other_races="drop") == [[1661, 1514, 822, 1281]]


@pytest.mark.parametrize(("year", "relation"), [(2018, "RELP"), (2019, "RELSHIPP")])
def test_acs_download_gives_the_task_of_folktables(publisher, year, relation):
    folktables = pytest.importorskip("folktables")
    rng, expected = np.random.default_rng(0), []
    for state, code in (("ak", "02"), ("wy", "56")):
        names = [*folktables.ACSIncome.features, "PWGTP"]
        raw = pd.DataFrame(rng.integers(1, 3, (80, len(names))), columns=names).assign(
            RT="P", AGEP=rng.integers(10, 60, 80), PINCP=rng.choice([np.nan, 50, 5e4, 9e4], 80)
        )
        text = raw.rename(columns={"RELP": relation}).to_csv(index=False)
        publisher[f"/{year}/{state}.zip"] = {f"psam_p{code}.csv": text}
        inputs, labels, _ = folktables.ACSIncome.df_to_numpy(raw)
        expected.append(np.bincount(2 * (inputs[:, 8] == 1) + labels).tolist())
    clients = load(data("acs_income", year=year, states=["wy", "AK"]), evaluate_on="all")
    assert ([client.name for client in clients], cells(clients)) == (["AK", "WY"], expected)
    with pytest.raises(InputError, match=r"put psam_p06\.csv from it into .*1-Year"):
        load(data("acs_income", year=year, states="CA"))
    with pytest.raises(InputError, match="may hold AK, AL"):
        load(data("acs_income", states="XX"))


def test_prepared_acs_file():
    path = real_data("acs") / "acsincome_2018_46states.csv.gz"
    clients = load(data("acs_income", path=str(path), sensitive="RAC1P"), evaluate_on="all")
    assert (len(clients), sum(len(client.train) for client in clients)) == (46, 1_121_894)
    assert len(agree(clients).groups) == 9


def test_the_bank_file_as_it_is():
    path = real_data("bank") / "bank-full.csv.gz"
    source = data("table", path=str(path), label="y", sensitive="marital", exclude="duration")
    clients = load(source, ONE, evaluate_on="all")
    rows = agree(clients).apply(clients[0].train)
    assert (len(rows), rows.labels.sum(), rows.features.numbers.shape[1]) == (45211, 5289, 6)


@pytest.mark.parametrize(
    ("name", "dealer"),
    [("adult", "iid"), ("heart", "column"), ("acs_income", "column"), ("table", "auto")],
)
def test_a_data_set_chooses_its_partition_unless_the_user_does(name, dealer):
    with initialize_config_dir(str(ROOT / "conf"), version_base=None):
        assert compose("config", [f"data={name}"]).partition.name == dealer
        assert compose("config", [f"data={name}", "partition=synergy"]).partition.name == "synergy"
