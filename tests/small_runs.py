"""Quick runs on a little synthetic data, and a way to interfere with their replies."""

import json

from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from fl_fair.federation.runtimes.inprocess import InProcessGrid

SMALL = ["data=synthetic", "data.rows=900", "partition=iid", "partition.clients=3", "rounds=2"]


def small_run(path, *overrides, report=False, **options):
    return run(load_settings([*SMALL, f"output_dir={path}", *overrides]), report=report, **options)


def intercept(monkeypatch, change):
    """Pass each reply through `change(reply, client number, round)`. None loses the reply."""
    push, pull = InProcessGrid.push_messages, InProcessGrid.pull_messages
    state = {}

    def push_messages(grid, messages):
        messages = list(messages)
        for message in messages:
            state["round"] = message.content["config"].get("server-round", 0)
        return push(grid, messages)

    def pull_messages(grid, ids):
        nodes = list(grid.get_node_ids())
        arrived = pull(grid, [key for key in ids if key in grid._replies])
        changed = (change(r, nodes.index(r.metadata.src_node_id), state["round"]) for r in arrived)
        return [reply for reply in changed if reply is not None]

    monkeypatch.setattr(InProcessGrid, "push_messages", push_messages)
    monkeypatch.setattr(InProcessGrid, "pull_messages", pull_messages)


def edit_json(record, **changes):
    """Change fields of the JSON text that a record holds."""
    (key,) = record
    record[key] = json.dumps(json.loads(record[key]) | changes)


def stored(path):
    """The bytes that a repeated or resumed run must reproduce."""
    return [
        (path / name).read_bytes() for name in ("counts.jsonl", "rounds.csv", "model.safetensors")
    ]
