# @package _global_
# Trains to the budgets under `bound`.
strategy:
  name: budget
  _target_: null
  step: 0.5  # of the prices at first; it then adapts
  margin: 0.05  # aims at gaps that are smaller by this share, or in bits by about twice that
  personal_layers: 2  # the last ones, where clients need opposite corrections; 0 for never
  keep: best  # by the training counts; or last

# Prices move once a round, so they need many short rounds, and a model that comes to rest.
rounds: 30
training:
  epochs: 1
  batch_size: 256
  learning_rate: 0.006
  schedule: exponential
  decay: 0.92
  weight_decay: 0.0002
