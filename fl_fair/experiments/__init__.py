"""The parts put together: the apps, one run, sweeps and the paper's experiments."""

# Before any module here imports Flower: this switches its telemetry off.
import fl_fair.federation  # noqa: F401
