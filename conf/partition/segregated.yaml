# Two sides, each mostly of one group. Their sizes follow from alpha.
name: segregated
_target_: null
clients: 2
alpha: 0.9  # the share of group 0 on the first side, and of group 1 on the second
