# @package _global_
# Table 3 and Figure 4 (right): synergy levels. The table's λ is 0, 0.25, 0.5, 0.75 and 1, and the
# authors' shuffle turns it into level = (1 + exp(−2(1 − λ))) / 2.
defaults:
  - paper
  - override /partition: synergy

hydra:
  sweeper:
    params:
      partition.level: 0.568,0.612,0.684,0.803,1.0
      seed: 0,1,2
