# The parity penalty among the rows of each label, added over the labels.
name: equalized_odds
_target_: null
beta: 0.1  # the penalty's factor in the loss
