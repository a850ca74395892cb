# @package _global_
# Trains to the budgets under `bound`.
strategy:
  name: budget
  _target_: null
  step: 0.5  # of the prices at first; it then adapts
  margin: 0.05  # aims at gaps that are smaller by this share, or in bits by about twice that
  personal_layers: 2  # the last ones, if they prove to be needed; 0 for never
  keep: best  # of the rounds from the 15th on; or last

# Prices move once a round, so they need many short rounds, and a model that comes to rest.
rounds: 30
training:
  epochs: 1
  schedule: exponential
  decay: 0.92
  weight_decay: 0.0002
