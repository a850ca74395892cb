# @package _global_
# Figure 3, rows 1 to 3: the synthetic data as the paper describes it (`feature`), and as the
# authors' code draws it (`label`). The paper does not state that code's agreement of group and
# label. The default of data.agreement is the one that comes near its ceiling of 64%.
defaults:
  - paper
  - override /data: synthetic

hydra:
  sweeper:
    params:
      data.group_from: feature,label
      +experiment/scenario: iid,segregated,synergy
