# Agnostic federated learning, which minimises the worst client's loss.
name: afl
_target_: null
step: 0.1  # of the clients' shares in the average
