# @package _global_
# Table 1 and Figure 4 (left): three scenarios, with and without a local regulariser.
defaults:
  - paper

hydra:
  sweeper:
    params:
      +experiment/scenario: iid,segregated,synergy
      regularizer: none,fairtorch
      seed: 0,1,2
