# @package _global_
# Scenario 1: the groups are spread evenly over the clients.
defaults:
  - override /partition: iid
