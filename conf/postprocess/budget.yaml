# After the last round, fit the best decision rule within the `bound` budgets.
name: budget
bins: 64  # steps of the model's probability; at most 8 of the margin between more than two classes
fit_on: auto  # the validation rows if the model has overfitted; or training_and_validation, validation
# With these three at null, the rule follows the costs of training.class_weights and .threshold.
objective: null  # volume, accuracy or balanced_accuracy
volume: null  # the share of favourable decisions
cost_ratio: null  # a wrongly unfavourable decision costs so many wrongly favourable ones
deterministic: auto  # plain thresholds unless they cost over half a point; true insists, false allows lots
