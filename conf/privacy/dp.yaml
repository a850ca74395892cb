# Differential privacy for all that leaves a client. The unit is one row.
defaults:
  - training@_global_.training: dp
  - _self_

name: dp
epsilon: 3.0  # the most that a client spends on the whole run
delta: 1.0e-05  # keep it well below 1 / a client's rows
clip: 3.0  # the greatest norm of one row's gradient
seeded: false  # true draws the noise from `seed`: a repeatable simulation that protects nobody
