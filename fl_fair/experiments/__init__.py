"""The parts put together: the apps, one run, sweeps and the paper's experiments."""
