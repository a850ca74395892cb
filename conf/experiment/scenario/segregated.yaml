# @package _global_
# Scenario 2: each client is mostly of one group.
defaults:
  - override /partition: segregated

partition:
  alpha: 0.9
