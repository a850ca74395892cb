# Differential privacy for all that leaves a client. The unit is one row, or with data.person,
# one person. It also sets training.optimizer=sgd, a learning rate of 0.3 and batches of 512.
defaults:
  - training@_global_.training: dp
  - _self_

name: dp
epsilon: 3.0  # the most that a client spends on the whole run, from 0.05 to 1000
delta: 1.0e-05  # keep it well below 1 / a client's training rows, or the run stops
clip: 3.0  # the greatest norm of one row's gradient
seeded: false  # true draws the noise from `seed`: a repeatable simulation that protects nobody
