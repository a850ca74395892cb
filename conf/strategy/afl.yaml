name: afl
_target_: null
step: 0.1  # of the clients' shares in the average
