# A row's side is its label xor its group, and a client's is the xor of its index's bits.
# It needs two groups and two classes.
name: synergy
_target_: null
clients: 2
level: 0.9  # the share of rows for which that holds; 0.5 is iid
