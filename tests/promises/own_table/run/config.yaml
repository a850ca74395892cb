rounds: 1
seed: 0
output_dir: run
resume: false
evaluate_on: test
notion: statistical_parity
split:
  validation: 0.1
  test: 0.2
training:
  epochs: 2
  batch_size: 64
  learning_rate: 0.2
  optimizer: adam
  momentum: 0.0
  weight_decay: 0.0
  schedule: constant
  decay: 0.99
  class_weights: balanced
  threshold: 0.5
  validate: false
  keep: last
  patience: null
  select_by: accuracy
  device: cpu
  threads: 1
  finetune_epochs: 1
  send_finetuned: false
  report_loss: false
federation:
  fraction: 1.0
  min_clients: 1
  nodes: null
  node_timeout: 120
  round_timeout: 3600
bound:
  global_budget: 0.05
  local_budget: 0.05
  family: any
  global_notion: statistical_parity
  local_notion: statistical_parity
  unit: bits
  worst_client: false
  group_blind: false
  confidence: null
partition:
  name: auto
  _target_: null
  column: null
  clients: null
data:
  name: table
  _target_: null
  path: loans.csv
  label: defaulted
  sensitive: sex
  bands: null
  client: bank
  positive: null
  use_sensitive: true
  features: null
  exclude: []
  categorical: []
  numeric: []
  schema: null
  min_count: 5
  drop_missing: false
  merge_spellings: true
  missing: []
  missing_codes: null
  decimal: null
  encoding: null
  sheet: null
  skip_footer: null
  header: null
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
  bins: 8
  fit_on: training_and_validation
  deterministic: false
privacy:
  name: none
runtime:
  name: inprocess
  vectorize: true
tracker:
  name: none
