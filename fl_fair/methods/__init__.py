"""Training methods: one module each, whose `build` gives a `Method` or a Flower strategy.

`conf/strategy/NAME.yaml` holds `name: NAME`, `_target_: null` and the defaults of `build`'s
arguments. Those called `notion` and `run_budget` get the run's own. `compare` calls the method
NAME, unless `runs/method_names.py` has another spelling.
"""
