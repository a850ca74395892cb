"""The ServerApp as the SuperLink of `runtime=processes` starts it."""

from pathlib import Path

import yaml
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_fair.experiments import client_app
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation import relay
from fl_fair.federation.runtimes import Bundle
from fl_fair.settings.run import Settings

_KEY = "assignment"

app = ServerApp()


def bundle(assignment: Assignment) -> Bundle:
    plain = {
        "config": assignment.settings.config,
        "path": str(assignment.path.absolute()),
        "token": assignment.token,
        "nodes": assignment.nodes,
        "report": assignment.report,
    }
    # YAML, since JSON would turn a key that is a number, such as a client's, into text.
    return Bundle(
        server_app=f"{__name__}:app",
        client_app=f"{client_app.__name__}:app",
        run_config={_KEY: yaml.safe_dump(plain, sort_keys=False)},
    )


@app.main()
def main(grid: Grid, context: Context) -> None:
    with relay.sending(Path(str(context.run_config[relay.KEY]))) as send_round:
        plain = yaml.safe_load(str(context.run_config[_KEY]))
        settings, path = Settings.from_config(plain.pop("config")), Path(plain.pop("path"))
        serve(grid, Assignment(settings=settings, path=path, on_round=send_round, **plain))
