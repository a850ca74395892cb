# Random parts of equal size.
name: iid
_target_: null
clients: 2
