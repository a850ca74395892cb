# @package _global_
# Figure 5: the three scenarios with five clients.
defaults:
  - paper

partition:
  clients: 5

hydra:
  sweeper:
    params:
      +experiment/scenario: iid,segregated,synergy
      seed: 0,1,2
