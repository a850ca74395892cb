# @package _global_
# Table 4 and Figure 6: ten clients that differ in their share of women.
defaults:
  - paper
  - override /partition: heterogeneous

partition:
  clients: 10

hydra:
  sweeper:
    params:
      partition.alpha: 0.25,0.33,0.4,0.45
      seed: 0,1,2
