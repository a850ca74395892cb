# 100 times the sum over the groups of (its mean score - the batch's) squared.
name: statistical_parity
_target_: null
beta: 0.1  # the penalty's factor in the loss
