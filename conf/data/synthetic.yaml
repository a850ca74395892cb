# The two Gaussians of Hamman and Dutta (2024), drawn from the run's seed.
name: synthetic
_target_: null
rows: 10000  # of all clients together
group_from: feature  # feature: the group is x0 > 0, as in the paper; label: as in the authors' code
agreement: 0.85  # with group_from=label, the probability that the group equals the label
use_sensitive: true  # false keeps the group out of the model's inputs
control: null  # legitimate factors: groups are compared among the test rows that agree in them
numbers: auto  # bins, or standard: one input a number, as your own model and privacy=dp get
min_count: 1  # the fewest rows behind a statistic that a client sends; these rows are made up
