"""A round of `runtime=processes`, against a stock app's on Flower's programs, or an open one."""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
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
from fl_fair.privacy.secure_sum import Party, Trust
from fl_fair.settings.run import SECURE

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


def rehearse(folder, *overrides):
    ends = []
    settings = load_settings(["runtime=processes", f"output_dir={folder}/run", *overrides])
    result = run(settings, on_round=lambda _: ends.append(now()), report=False)
    assert not result.summary["partial_rounds"]
    return ends, result.summary["accuracy"]


def ours(folder, clients, rounds):
    # Without TLS or secure sums, as the stock app is.
    plain = ["runtime.tls=false", "federation.secure=none", f"training.learning_rate={PAPER_RATE}"]
    return rehearse(folder, f"partition.clients={clients}", f"rounds={rounds}", *PINNED, *plain)


def large_model(folder, clients, rounds, *, secure, rows):
    """A million weights, over TLS. More rows would hide the sum's cost behind the training."""
    data = ["data=synthetic", f"data.rows={rows}", f"partition.clients={clients}"]
    more = ["model.hidden=[1000,1000]", f"rounds={rounds}", f"federation.secure={secure}"]
    return rehearse(folder, *data, *more, *PINNED, f"training.learning_rate={PAPER_RATE}")


def cost_of_peers():
    values, trusts = np.random.default_rng(0).normal(size=10**6), [Trust() for _ in range(51)]
    for peers in (1, 3, 10, 25, 50):
        parties, roster = zip(
            *(Party.begin(b"", t, "", 1) for t in trusts[: peers + 1]), strict=True
        )
        costs = []
        for attempt in range(1, 6):
            start = time.process_time()
            parties[0].mask(values, roster, attempt, trusts[0], mean=True)
            costs.append(1000 * (time.process_time() - start))
        cost = statistics.median(costs)
        print(f"{peers:2} peers: {cost:4.0f} ms of CPU to mask, {cost / peers:4.1f} ms a peer")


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
    parser.add_argument("--clients", type=int, help="2, or 4 with --secure")
    parser.add_argument("--rounds", type=int, default=3, help="the first one is not timed")
    parser.add_argument(
        "--secure", choices=SECURE[1:], help="time these sums against an open round"
    )
    parser.add_argument("--rows", type=int, default=20_000, help="of all sites, with --secure")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    data, clients, apps = "Adult", options.clients or 2, {"stock": stock, "fl-fair": ours}
    if options.secure:
        cost_of_peers()
        data, clients = f"{options.rows:,} synthetic rows", options.clients or 4
        modes = {"secure": options.secure, "open": "none"}
        apps = {name: partial(large_model, secure=modes[name], rows=options.rows) for name in modes}
    print(f"{data}, {clients} nodes; the median of {options.rounds - 1} rounds")
    costs = []
    for name, app in apps.items():
        with tempfile.TemporaryDirectory() as folder:
            ends, accuracy = app(Path(folder), clients, options.rounds)
        wall, cpu = map(statistics.median, np.diff(ends, axis=0).T)
        print(f"{name:8} {wall:6.1f} s, {cpu:6.1f} s of CPU, accuracy {accuracy:.1%}", flush=True)
        costs.append(np.array([wall, cpu]))
    print("{} / {}: {:.2f} in time, {:.2f} in CPU".format(*apps, *costs[0] / costs[1]))


if __name__ == "__main__":
    main()
