# No penalty. It accepts beta, so that one sweep can cover every choice.
name: none
_target_: null
beta: 0.1  # the penalty's factor in the loss
