# @package _global_
# What all of the paper's experiments share: its model's inputs and training. Runs are judged on
# every row, since the authors' code evaluates on the rows that it trains on. Only numbers are
# standardised, so that clients need not send the frequencies of their categories.
evaluate_on: all
rounds: 10
data:
  numbers: standard
training:
  epochs: 2
  batch_size: 64
  learning_rate: 0.001
