# UCI Heart Disease: four hospitals. The group is sex, and the label is num > 0.
# `?` is missing, and so is a chol or trestbps of 0.
defaults:
  - override /partition@_global_.partition: column
  - _self_

name: heart
_target_: null
path: null  # a folder with the four processed.*.data files; null downloads them into the cache
use_sensitive: true  # false keeps sex out of the model's inputs
exclude: []  # other columns to keep out of the inputs
control: null  # legitimate factors: groups are compared among the test rows that agree in them
numbers: auto  # bins, or standard: one input a number, as your own model and privacy=dp get
min_count: 5  # the fewest training rows behind a statistic that a hospital sends
