name: logistic
_target_: null
