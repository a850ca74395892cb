# Moves weight between the labels of each group. It evens out a loss, so a gap usually remains.
name: fedfb
_target_: null
step: 0.3  # of the cells' weights in round 1; it falls with the root of the round
