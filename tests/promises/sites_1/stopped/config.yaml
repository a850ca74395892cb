rounds: 2
seed: 0
output_dir: stopped
resume: false
evaluate_on: test
notion: statistical_parity
split:
  validation: 0.1
  test: 0.2
training:
  epochs: 2
  batch_size: 512
  learning_rate: 0.3
  optimizer: sgd
  momentum: 0.0
  weight_decay: 0.0
  schedule: constant
  decay: 0.99
  class_weights: null
  threshold: 0.5
  validate: false
  keep: last
  patience: null
  select_by: accuracy
  device: cpu
  threads: 1
  finetune_epochs: 0
  send_finetuned: false
  report_loss: false
federation:
  fraction: 1.0
  min_clients: 1
  nodes: null
  node_timeout: 120
  round_timeout: 3600
bound:
  global_budget: 0.001
  local_budget: 0.001
  family: any
  global_notion: statistical_parity
  local_notion: statistical_parity
  unit: bits
  worst_client: false
  group_blind: false
  confidence: null
partition:
  name: iid
  _target_: null
  clients: 2
data:
  name: synthetic
  _target_: null
  rows: 2000
  group_from: feature
  agreement: 0.85
  use_sensitive: true
  min_count: 1
model:
  name: logistic
  _target_: null
regularizer:
  name: none
  _target_: null
  beta: 0.1
strategy:
  name: fedavg
  _target_: null
reweighing:
  name: none
postprocess:
  name: budget
  bins: 4
  fit_on: training_and_validation
  deterministic: false
privacy:
  name: dp
  epsilon: 3.0
  delta: 1.0e-05
  clip: 3.0
  seeded: false
runtime:
  name: inprocess
  vectorize: true
tracker:
  name: none
