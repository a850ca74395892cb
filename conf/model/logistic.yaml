# Logistic regression.
name: logistic
_target_: null
