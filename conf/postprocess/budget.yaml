# After the last round, fit the most accurate decision rule within the `bound` budgets.
name: budget
bins: 64  # equal steps of the model's probability; unused with more than two classes
fit_on: training_and_validation  # or validation, for a model that overfits its training rows
deterministic: false  # plain thresholds, so that no decision is random
