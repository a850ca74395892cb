"""Three sites with policies in this process, whose messages a test can read, change or lose."""

import json
import uuid
from typing import NamedTuple

from flwr.app import Context, Message, RecordDict

from fl_fair import load_run
from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation import messages
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.federation.sites.credentials import public_key
from fl_fair.federation.sites.guard import Guard
from fl_fair.privacy.policy import Policy
from tests.deployment.federations import SITES, TABLE, write_policy, write_sites

RUN = [*TABLE, "model=logistic", "rounds=1", "runtime=sites", "federation.node_timeout=0.01"]


class Seen(NamedTuple):
    site: str
    kind: str
    round: int
    reply: Message


def lost(site, kind, round=1):
    """A tap by which this reply is made, and does not arrive in time."""
    return lambda *message: message[:3] == (site, kind, round)


class Tapped:
    def __init__(self, folder, **policy):
        self.folder, self.guards, self.wire = write_sites(folder), {}, []
        for site in SITES:
            (folder / f"{site}.pub").write_text(public_key(folder / f"{site}.state") + "\n")
        for site in SITES:
            self.restart(site, **policy)

    def restart(self, site, **policy):
        path = write_policy(self.folder, site, **policy)
        self.guards[site] = Guard(Policy.read(path), client_app.app, id)

    def run(self, *overrides, folder=None, sites=SITES, nodes=3, tap=None, report=False):
        """A run in `folder` resumes. `tap` sees each request, and says if its reply is lost."""

        def app(message, context):
            site, kind = sites[context.node_config["partition-id"]], message.metadata.message_type
            round = messages.read_request(message).instructions.round
            is_lost = tap and tap(site, kind, round, message)
            own = Context(int(token, 16), context.node_id, {}, RecordDict(), {})
            self.wire.append(Seen(site, kind, round, reply := self.guards[site](message, own)))
            return messages.error_reply(message, "lost", bad_input=False) if is_lost else reply

        token = uuid.uuid4().hex
        path = folder or self.folder / token
        assignment = Assignment(
            settings=load_settings([*RUN, *overrides, f"output_dir='{path}'", "resume=true"]),
            path=path,
            token=token,
            nodes=nodes,
            report=report,
            on_round=id,
        )
        with server_identity(1):
            serve(InProcessGrid(app, len(sites)), assignment)
        return load_run(path)

    def answered(self, kind, round):
        sound = (each for each in self.wire if not each.reply.has_error())
        return [each.site for each in sound if (each.kind, each.round) == (kind, round)]

    def fields(self):
        """By type of message, the names of all that its replies have held."""
        found = {}
        for each in self.wire:
            for record, content in each.reply.content.items():
                plain = json.loads(content["json"]) if "json" in content else dict(content)
                names = _names(record.removeprefix("fl-fair."), plain)
                found.setdefault(each.kind, set()).update(names)
        return found


def _names(prefix, plain):
    for key, value in plain.items():
        if isinstance(value, dict) and key != "description":
            yield from _names(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}"
