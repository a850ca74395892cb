# Two halves of equal size that differ in their mix of two groups.
name: heterogeneous
_target_: null
clients: 2
alpha: 0.5  # the share of group 0 in the first half
