"""A round of `runtime=processes`, against one of a stock app on Flower's own programs."""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import tomli_w

from benchmarks.training_speed import PAPER_RATE, PINNED, encoded_adult
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from fl_fair.federation.flower_internals import SuperLink
from fl_fair.federation.runtimes.sites import wait_for
from fl_fair.federation.sites.services import Services, free_ports

PATIENCE = 300  # seconds, for the start and for each round


def now():
    """The time, and the CPU seconds of all the federation's processes, past and present."""
    used = time.process_time()  # fl-fair's server is this process
    for process in psutil.Process().children(recursive=True):
        try:
            used += sum(process.cpu_times()[:4])
        except psutil.NoSuchProcess:
            return now()
    return time.perf_counter(), used


def ours(folder, clients, rounds):
    ends = []
    overrides = [f"partition.clients={clients}", f"rounds={rounds}", f"output_dir={folder}/run"]
    # Without TLS, as the stock app is.
    overrides += [*PINNED, f"training.learning_rate={PAPER_RATE}"]
    settings = load_settings(["runtime=processes", "runtime.tls=false", *overrides])
    result = run(settings, on_round=lambda _: ends.append(now()), report=False)
    assert not result.summary["partial_rounds"]
    return ends, result.summary["accuracy"]


def stock(folder, clients, rounds):
    np.savez(data := folder / "adult.npz", **encoded_adult(clients))
    (log := folder / "accuracy.txt").touch()
    app = {
        "publisher": "stock",
        "components": {
            "serverapp": "benchmarks.stock_deployment:server_app",
            "clientapp": "benchmarks.stock_simulation:client_app",
        },
        "config": {"data": str(data), "log": str(log), "clients": clients, "rounds": rounds},
    }
    project = {"project": {"name": "stock", "version": "1.0.0"}, "tool": {"flwr": {"app": app}}}
    (port, *ports), ends = free_ports(1 + clients), []
    address = f"127.0.0.1:{port}"
    with Services() as services, closing(SuperLink(address, None, "")) as superlink:

        def start(program, *arguments):
            # By default Flower looks for a task once a second, which would flatter fl-fair.
            quick = "FLWR_SUPEREXEC_TASK_POLL_INTERVAL=0.25"
            return services.start(program, "env", quick, program, "--insecure", *arguments)

        start("flower-superlink", "--port", port, "--disable-runtime-dependency-installation")
        for number, own in enumerate(ports):
            config = f"partition-id={number} num-partitions={clients}"
            start(
                "flower-supernode", "--superlink", address, "--port", own, "--node-config", config
            )
        assert wait_for(superlink, nodes=clients, seconds=PATIENCE), "The nodes did not connect."
        superlink.submit(tomli_w.dumps(project))
        deadline = time.monotonic() + PATIENCE * rounds
        while len(ends) < rounds:
            assert time.monotonic() < deadline, "The stock app did not finish."
            if len(log.read_text().split()) > len(ends):
                ends.append(now())
            time.sleep(0.1)
    return ends, float(log.read_text().split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the first one is not timed")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    print(f"Adult, {options.clients} nodes; the median of {options.rounds - 1} rounds")
    costs = []
    for name, app in (("stock", stock), ("fl-fair", ours)):
        with tempfile.TemporaryDirectory() as folder:
            ends, accuracy = app(Path(folder), options.clients, options.rounds)
        wall, cpu = map(statistics.median, np.diff(ends, axis=0).T)
        print(f"{name:8} {wall:6.1f} s, {cpu:6.1f} s of CPU, accuracy {accuracy:.1%}", flush=True)
        costs.append(np.array([wall, cpu]))
    print("stock / fl-fair: {:.2f} in time, {:.2f} in CPU".format(*costs[0] / costs[1]))


if __name__ == "__main__":
    main()
