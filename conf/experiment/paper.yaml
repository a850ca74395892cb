# @package _global_
# What all of the paper's experiments share: its model's inputs and training, on every row.
evaluate_on: all
rounds: 10
data:
  numbers: standard
training:
  epochs: 2
  batch_size: 64
  learning_rate: 0.001
