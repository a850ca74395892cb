defaults:
  - _self_
  # Before `data`, so that a data set with natural clients can change it.
  - partition: iid
  - data: adult
  - model: mlp
  - regularizer: none
  - strategy: fedavg
  - reweighing: none
  - postprocess: none
  - privacy: none
  - runtime: inprocess
  - tracker: none

rounds: auto  # until the validation loss stops falling; 30 under a method, 10 under privacy=dp
seed: 0
output_dir: null  # a new folder under outputs/
resume: false
evaluate_on: test  # validation, to pick settings; all, to train and evaluate on every row
notion: statistical_parity  # or equalized_odds, equal_opportunity

split:
  validation: 0.1
  test: 0.2
  test_clients: 0  # the share of clients that never train, and are reported on apart

training:
  # With auto, each client fits these to its size. Beside a rate of your own, they are 2 and 64.
  epochs: auto
  batch_size: auto
  learning_rate: auto
  optimizer: adam  # or adamw, sgd
  momentum: 0.0  # of sgd
  adam_epsilon: auto  # 1e-8 beside a rate of your own
  weight_decay: 0.0
  schedule: auto  # of the rate over the rounds: constant, exponential or cosine
  decay: 0.99  # the factor a round, under the exponential schedule
  class_weights: null  # balanced, or a weight for each class: {0: 1, 1: 10}
  threshold: 0.5  # the probability above which the positive one of two classes is predicted
  validate: false  # give every round figures on the validation rows too
  # With auto, these four follow rounds=auto. Otherwise they are last, null, accuracy and ignore.
  keep: auto  # last, or best: deliver the round that does best on the validation rows
  patience: auto  # stop after this many rounds that do no better there
  select_by: auto  # what is best: loss, accuracy, balanced_accuracy, or budget within `bound`
  label_skew: auto  # adjust: if clients differ in their classes, allow for it before stopping
  device: cpu  # or auto, cuda, cuda:1, mps
  threads: 1  # a client; another number may round differently
  finetune_epochs: 0  # above 0, each client is evaluated on its own fine-tuned model
  send_finetuned: false  # real sites send those models, to be saved; a simulation always does
  report_loss: false  # also send the training loss, which Flower's QFedAvg needs

federation:
  fraction: 1.0  # of the clients, drawn anew for each round's training
  reports: all  # whom a method asks for reports and training counts; or sampled, those who trained
  min_clients: 1  # the run fails when fewer answer
  nodes: null  # how many to wait for under `flwr run`; under runtime=sites, null is all admitted
  node_timeout: 120  # seconds
  round_timeout: 3600  # seconds, for a round's training and again for its evaluation
  secure: auto  # what the server gets only as sums: weights (auto, at real sites), all or none

bound:
  global_budget: 0.001
  local_budget: 0.001
  family: any  # of the ceiling: any, hull or derived
  global_notion: ${notion}
  local_notion: ${notion}
  unit: null  # bits, gap, or ratio: a lower limit such as 0.8; null is bits, for budgets below 0.05
  worst_client: false
  group_blind: false
  # The margin that the rule of postprocess=budget leaves for new people. auto aims at 95%,
  # a number such as 0.95 insists on a guarantee, and null leaves no margin.
  confidence: auto
