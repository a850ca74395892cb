# A row's side is its label xor its group.
name: synergy
_target_: null
clients: 2
level: 0.9  # the share of rows for which that holds; 0.5 is iid
