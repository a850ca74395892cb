name: fairgrad
_target_: null
learning_rate: 0.3
tolerance: 0.0
