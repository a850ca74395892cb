name: none
_target_: null
beta: 0.1
