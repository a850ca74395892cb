# @package _global_
# Scenario 3: the client is the label xor the group. The paper says λ = 0.9, but the I(Z;S) that
# it reports for this split is that of λ = 1.
defaults:
  - override /partition: synergy

partition:
  level: 1.0
