# @package _global_
# Table 2 and Figure 4 (middle): two clients that differ in their share of women.
defaults:
  - paper
  - override /partition: heterogeneous

hydra:
  sweeper:
    params:
      partition.alpha: 0.1,0.2,0.3,0.33,0.4,0.5,0.6,0.66
      seed: 0,1,2
