# @package _global_
# Figure 3, row 4: the model whose convex hull bounds the accuracy on Adult.
defaults:
  - paper
  - override /partition: synergy

hydra:
  sweeper:
    params:
      partition.level: 0.8
