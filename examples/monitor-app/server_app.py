"""The server. fl-fair wraps its strategy."""

import numpy as np
import task
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fl_fair.federation import FairnessMonitor

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = FairnessMonitor(FedAvg(), output_dir=str(context.run_config["output-dir"]))
    strategy.start(
        grid, ArrayRecord([np.zeros(task.FEATURES)]), num_rounds=int(context.run_config["rounds"])
    )
    last = strategy.rounds[-1].to_dict()
    for key in ("accuracy", "global_disparity", "local_disparity", "masked"):
        print(f"{key}: {last[key]:.4f}")
