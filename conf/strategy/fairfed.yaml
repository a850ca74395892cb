name: fairfed
_target_: null
beta: 1.0
