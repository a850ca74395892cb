# Two halves of equal size that differ in their mix of two groups. Each goes to half the clients.
name: heterogeneous
_target_: null
clients: 2
alpha: 0.5  # the share of group 0 in the first half; on Adult, at most 0.663
