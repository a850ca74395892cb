name: fairtorch
_target_: null
beta: 0.1
