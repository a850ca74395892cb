name: statistical_parity
_target_: null
beta: 0.1
