"""federation.secure=weights between sites with policies, in this process and on a tapped wire."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.app import Context, Message, RecordDict
from safetensors.numpy import load_file
from scipy.stats import chisquare

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.federation import messages
from fl_fair.federation.array_records import read_weights, weights_record
from fl_fair.federation.messages import MASK, OPEN, TRAIN
from fl_fair.federation.sites.credentials import public_key
from fl_fair.privacy.secure_sum import Party, Trust
from tests.deployment.federations import SCHEMA, SITES, numbers
from tests.secure.tapped import Tapped, lost

FLOWER = "strategy._target_=flwr.serverapp.strategy."
PINNED = {"peers": [f"{site}.pub" for site in SITES]}


def with_batch_norm(inputs, outputs):
    layers = torch.nn.Linear(inputs, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, outputs)
    return torch.nn.Sequential(*layers)


class Personal(ff.Method):
    def keep_apart(self, names):
        return names[-1:]


def distance(one, other):
    first, second = (load_file(run.path / "model.safetensors") for run in (one, other))
    assert {key: first[key].dtype for key in first} == {key: second[key].dtype for key in second}
    return max(np.abs(first[key] - second[key]).max() for key in first)


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "regularizer=statistical_parity",
        "strategy=budget rounds=2",
        f"{FLOWER}FedAdam",
        f"{FLOWER}FedProx +strategy.proximal_mu=0.1",
        f"{FLOWER}FedAvgM +strategy.server_momentum=0.5 model._target_={__name__}.with_batch_norm",
    ],
)
def test_the_weights_are_those_of_an_open_run(tmp_path, overrides):
    targets = [each.partition("=")[2] for each in overrides.split() if "_target_" in each]
    sites = Tapped(tmp_path, targets=targets)
    secure = sites.run(*overrides.split())
    assert secure.summary["secure"] == "weights" and sites.answered(MASK, 1) == SITES
    assert distance(secure, sites.run(*overrides.split(), "federation.secure=none")) < 1e-6


@pytest.mark.filterwarnings("ignore:With privacy.seeded")
def test_a_private_run_sums_the_same_noisy_weights_and_spends_the_same():
    private = ["data=synthetic", "data.rows=900", "rounds=1", "privacy=dp", "privacy.seeded=true"]
    secure, plain = (ff.run(*private, f"federation.secure={mode}") for mode in ("weights", "none"))
    assert (secure.path / "sums.json").exists() and distance(secure, plain) < 1e-6
    assert secure.summary["privacy"] == plain.summary["privacy"]


# By type of message, all that a reply may hold. docs/privacy.md declares each.
OFFER = {f"sum.offer.{key}" for key in ("name", "rows", "identity", "key", "signature")}
PUBLIC = {
    messages.DESCRIBE: {
        *(f"sender.{key}" for key in ("name", "training_rows", "test_rows", "description")),
        *(f"sum.terms.{key}" for key in ("name", "identity", "peers", "min_sites")),
    },
    TRAIN: {"sender.name", "metrics.num-examples", "sum.kept", *OFFER},
    MASK: {"masked.words", "sum.boxes"},
    OPEN: {"sum.seeds"},
    messages.EVALUATE: {
        *("sender.name", "metrics.num-examples", "validation-loss.mean", "validation-loss.rows"),
        *(f"counts.{key}" for key in ("groups", "classes", "array")),
    },
}


def test_each_field_on_the_wire_is_public_or_masked_and_no_mask_recurs(tmp_path):
    sites = Tapped(tmp_path, **PINNED)
    # At this rate the weights stay as they are, so a mask that recurred would cancel.
    still = ["model=mlp", "rounds=2", "training.learning_rate=1e-30"]
    sites.run(*still)
    sites.run(*still)
    assert sites.fields() == PUBLIC
    words = [
        messages.read_reply(each.reply).masked.words for each in sites.wire if each.kind == MASK
    ]
    assert len(words) == 12
    for at, one in enumerate(words):
        for seen in (one, *(one - other for other in words[:at])):
            assert chisquare(np.bincount(seen.view(np.uint8), minlength=256)).pvalue > 1e-9
    log = (tmp_path / "site-a.state" / "sent.jsonl").read_text().splitlines()
    assert len(log) == sum(each.site == "site-a" for each in sites.wire)


def send_another_model(site, kind, round, message):
    if (site, kind) == ("site-b", TRAIN):
        weights = read_weights(message.content["arrays"])
        weights["0.bias"] += 1e-3
        message.content["arrays"] = weights_record(weights)


def swap_a_key(site, kind, round, message):
    if kind == MASK:
        roster = json.loads(message.content["config"]["fl-fair.roster"])
        roster[1]["key"] = Party.begin(b"", Trust(), "", 1)[1].key
        message.content["config"]["fl-fair.roster"] = json.dumps(roster)


def leave_out_a_peer(site, kind, round, message):
    if kind == MASK:
        roster = json.loads(message.content["config"]["fl-fair.roster"])
        message.content["config"]["fl-fair.roster"] = json.dumps(roster[:2])


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [(send_another_model, "another model"), (swap_a_key, "swapped"), (leave_out_a_peer, "least 3")],
)
def test_no_site_masks_for_a_coordinator_that_breaks_the_protocol(tmp_path, tamper, cause):
    sites = Tapped(tmp_path, **PINNED)
    with pytest.raises(ff.InputError, match=f"site-a refuses.*{cause}"):
        sites.run(tap=tamper)
    assert sites.answered(TRAIN, 1) == SITES and sites.answered(MASK, 1) == []


def with_frozen_layer(inputs, outputs):
    frozen = torch.nn.Linear(inputs, 4).requires_grad_(False)
    return torch.nn.Sequential(frozen, torch.nn.Linear(4, outputs))


def with_another_encoding(request):
    encoding = json.loads(request.instructions.encoding)
    encoding["numeric"][0]["mean"] += 100
    instructions = replace(request.instructions, encoding=json.dumps(encoding))
    return request._replace(instructions=instructions)


def with_other_frozen_weights(request):
    return request._replace(own_weights={"0.bias": np.full(4, 9, np.float32)})


@pytest.mark.parametrize("change", [with_another_encoding, with_other_frozen_weights])
def test_an_earlier_message_leaves_nothing_that_the_signatures_miss(tmp_path, change):
    model = f"{__name__}.with_frozen_layer"
    sites = Tapped(tmp_path, targets=[model], **PINNED)

    def ask_first(site, kind, round, message):
        if (site, kind) == ("site-b", TRAIN):
            earlier = Message(change(messages.read_request(message)).to_records(), 1, TRAIN)
            sites.guards[site](earlier, Context(0, 1, {}, RecordDict(), {}))

    options = f"model._target_={model}", "data.numbers=standard"
    assert distance(sites.run(*options, tap=ask_first), sites.run(*options)) == 0


@pytest.mark.parametrize("step", [TRAIN, MASK])
@pytest.mark.parametrize("policy", [{}, PINNED | {"min_sites": 2}])
def test_without_a_site_one_sum_of_the_others_is_opened(tmp_path, step, policy):
    sites, plain = Tapped(tmp_path, **policy), Tapped(tmp_path / "open")
    with pytest.warns(ff.FlFairWarning, match="without site-a"):
        secure = sites.run(tap=lost("site-a", step))
        expected = plain.run("federation.secure=none", tap=lost("site-a", TRAIN))
    assert distance(secure, expected) < 1e-6
    assert secure.summary["clients_missing_in_training"] == ["site-a"]
    (opened,) = (messages.read_reply(each.reply) for each in sites.wire if each.kind == OPEN)
    assert len(opened.seeds) == 2


def test_another_site_opens_the_sum_and_nobody_is_missing_from_it(tmp_path):
    sites = Tapped(tmp_path, **PINNED)
    with pytest.warns(ff.FlFairWarning, match="without site-a"):
        run = sites.run(tap=lost("site-a", OPEN))
    assert not run.summary["partial"] and numbers(run.path) == numbers(sites.run().path)


@pytest.mark.parametrize("step", [TRAIN, MASK])
def test_the_absent_sites_own_policy_stops_the_run_which_then_resumes(tmp_path, step):
    sites, folder = Tapped(tmp_path), tmp_path / "run"
    sites.restart("site-c", **PINNED)
    with pytest.raises(ff.RunError, match="needs 3 sites, by the policy of site-c"):
        sites.run("rounds=2", folder=folder, tap=lost("site-c", step, 2))
    assert sites.answered(OPEN, 2) == []
    with pytest.raises(ff.RunError, match="by the policy of site-c"), pytest.warns(match="2 of 3"):
        sites.run("rounds=2", folder=folder, sites=SITES[:2])
    sites.run("rounds=2", folder=folder)
    assert numbers(folder) == numbers(sites.run("rounds=2").path)


def test_a_resumed_round_is_never_summed_over_other_sites(tmp_path):
    sites, folder = Tapped(tmp_path), tmp_path / "run"

    def interrupt(site, kind, round, message):
        if (kind, round) == (messages.EVALUATE, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sites.run("rounds=2", folder=folder, tap=interrupt)
    for step in (TRAIN, MASK):
        with pytest.raises(ff.RunError, match="summed with site-b before"), pytest.warns():
            sites.run("rounds=2", folder=folder, tap=lost("site-b", step, 2))
    assert len(sites.answered(OPEN, 2)) == 1

    # Nor over more: the site that the first sum lacked stays out of that round.
    def without_site_b(site, kind, round, message):
        return interrupt(site, kind, round, message) or lost("site-b", TRAIN, 2)(site, kind, round)

    with pytest.raises(KeyboardInterrupt), pytest.warns():
        sites.run("rounds=2", folder=tmp_path / "other", tap=without_site_b)
    run = sites.run("rounds=2", folder=tmp_path / "other")
    assert run.summary["clients_missing_in_training"] == ["site-b"]


def test_one_site_never_stands_for_a_sum(tmp_path):
    sites = Tapped(tmp_path)
    with pytest.raises(ff.InputError, match=r"needs 2 sites.*federation.fraction"):
        sites.run("federation.fraction=0.3")
    with pytest.raises(ff.InputError, match="only site-a joined"), pytest.warns(match="1 of 3"):
        sites.run(sites=SITES[:1])
    with pytest.raises(ff.InputError, match="at least two sites"):
        sites.run("federation.secure=weights", sites=SITES[:1], nodes=1)
    assert sites.answered(TRAIN, 1) == []
    with pytest.raises(ff.RunError, match="needs 2 sites"):
        sites.run(sites=SITES[:2], nodes=2, tap=lost("site-b", MASK))
    assert sites.answered(OPEN, 1) == []
    # A federation of one has nothing to sum, but to wait for only one does not make it that.
    assert "secure" not in sites.run(sites=SITES[:1], nodes=1).summary
    assert sites.run(nodes=1).summary["secure"] == "weights"


@pytest.mark.parametrize(
    "overrides",
    [
        "strategy=fairfed",
        "strategy=fedfact",
        f"strategy._target_={__name__}.Personal",
        f"{FLOWER}FedMedian",
        f"{FLOWER}QFedAvg +strategy.client_learning_rate=0.1",
        "training.send_finetuned=true training.finetune_epochs=1",
    ],
)
def test_what_needs_one_sites_weights_is_refused_before_any_message(tmp_path, overrides):
    sites, name = Tapped(tmp_path), overrides.split()[0].rpartition("=")[2]
    with pytest.raises(ff.InputError, match=f"{name} needs .* federation.secure=none"):
        sites.run(*overrides.split())
    assert sites.wire == []


@pytest.mark.parametrize("policy", [{"secure": "weights"}, {"min_sites": 2}, PINNED])
def test_a_policy_demands_it_and_its_dry_run_shows_only_masked_weights(tmp_path, policy, capsys):
    sites = Tapped(tmp_path, **policy)
    for more in ({}, {"sites": SITES[:1], "nodes": 1}):
        with pytest.raises(ff.InputError, match=r"requires federation.secure=weights"):
            sites.run(*([] if more else ["federation.secure=none"]), **more)
    assert sites.answered(messages.DESCRIBE, 0) == []
    assert main(["site", str(tmp_path / "site-a.yaml"), "--dry-run", "model=logistic"]) == 0
    assert "fl-fair.masked" in (shown := capsys.readouterr().out) and "arrays:" not in shown


def test_a_stranger_stops_a_private_run_before_anything_is_spent(tmp_path):
    sites = Tapped(tmp_path)
    sites.restart("site-a", peers=public_key(tmp_path / "site-b.state"))
    with pytest.raises(ff.InputError, match=r"site-a refuses.*lack the key of site-c"):
        sites.run("privacy=dp", SCHEMA)
    assert {each.kind for each in sites.wire} == {messages.CONSENT}


def test_a_site_finds_its_own_weights_unusable(tmp_path):
    sites = Tapped(tmp_path)
    for model, rate, cause in (("mlp", 1e38, "NaN or infinite"), ("logistic", 1e12, "in a sum")):
        with pytest.raises(ff.RunError, match=cause):
            sites.run("training.optimizer=sgd", f"model={model}", f"training.learning_rate={rate}")
    assert sites.answered(MASK, 1) == []


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"min_sites": 1}, "min_sites"),
        ({"secure": "none", **PINNED}, "secure: none"),
        ({"peers": []}, "only 1 different keys"),
        ({"min_sites": 4, **PINNED}, "only 3 different keys"),
        ({"peers": ["absent.pub"]}, "Cannot read .*absent.pub"),
        ({"peers": ["site-b.csv"]}, "site-b.csv is not what"),
    ],
)
def test_a_faulty_policy_names_its_fault(tmp_path, policy, cause):
    with pytest.raises(ff.InputError, match=cause):
        Tapped(tmp_path, **policy)
