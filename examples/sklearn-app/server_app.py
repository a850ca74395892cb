"""The server. fl-fair wraps its strategy, and fits a rule that keeps a ratio of rates."""

from pathlib import Path

import loans
import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fl_fair.federation import FairnessMonitor

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = Path(str(context.run_config["output-dir"]))
    monitor = FairnessMonitor(
        FedAvg(),
        unit="ratio",
        global_budget=0.9,
        local_budget=0.8,
        confidence=0.95,
        output_dir=folder,
    )
    arrays = ArrayRecord(loans.initial_weights())
    result = monitor.start(grid, arrays, num_rounds=int(context.run_config["rounds"]))
    np.savez(folder / "weights.npz", *result.arrays.to_numpy_ndarrays())
    print(f"The model's weights and its rule are in {folder}.")
