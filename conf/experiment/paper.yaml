# @package _global_
# What all of the paper's experiments share: the default training settings, on every row.
evaluate_on: all
