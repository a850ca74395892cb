"""The paper's experiments, and the page that compares their results with the published ones."""

# The configs in conf/experiment/ behind each experiment, in the order of the page.
EXPERIMENTS = {
    "examples": (),
    "table1": ("table1",),
    "table2": ("table2",),
    "table3": ("table3",),
    "table4": ("table4",),
    "figure3": ("figure3_synthetic", "figure3_adult"),
    "figure4": ("table1", "table2", "table3"),
    "figure5": ("figure5",),
    "figure6": ("table4",),
}
QUICK = ("rounds=1", "seed=0")
