rounds: 3
seed: 0
output_dir: weights_summed
resume: true
evaluate_on: test
notion: statistical_parity
split:
  validation: 0.1
  test: 0.2
  test_clients: 0
training:
  epochs: 1
  batch_size: auto
  learning_rate: auto
  optimizer: adam
  momentum: 0.0
  adam_epsilon: auto
  weight_decay: 0.0002
  schedule: exponential
  decay: 0.92
  class_weights: null
  threshold: 0.5
  validate: false
  keep: auto
  patience: auto
  select_by: auto
  label_skew: auto
  device: cpu
  threads: 1
  finetune_epochs: 0
  send_finetuned: false
  report_loss: false
federation:
  fraction: 1.0
  reports: all
  min_clients: 1
  nodes: null
  node_timeout: 120
  round_timeout: 3600
  secure: auto
bound:
  global_budget: 0.001
  local_budget: 0.001
  family: any
  global_notion: statistical_parity
  local_notion: statistical_parity
  unit: bits
  worst_client: false
  group_blind: false
  confidence: auto
partition:
  name: auto
  _target_: null
  column: null
  clients: null
data:
  name: table
  _target_: null
  path: null
  label: approved
  sensitive: sex
  control: null
  bands: null
  as_group: null
  client: null
  person: null
  split_column: null
  positive: null
  use_sensitive: null
  features:
  - income
  - grade
  exclude: []
  categorical: []
  numeric: []
  schema: null
  numbers: auto
  min_count: 5
  drop_missing: false
  merge_spellings: true
  missing: []
  missing_codes: null
  decimal: null
  date_order: null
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
  name: budget
  _target_: null
  step: 0.5
  margin: 0.05
  personal_layers: 2
  keep: best
reweighing:
  name: none
postprocess:
  name: none
privacy:
  name: none
runtime:
  name: sites
  folder: null
  address: null
tracker:
  name: none
