# Weighs each group and label by multipliers. Under statistical parity, it needs two classes.
name: fairgrad
_target_: null
learning_rate: 0.3  # of the multipliers; larger than usual, since they move only once a round
tolerance: 0.0  # the violation of fairness that is allowed
