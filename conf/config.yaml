defaults:
  - _self_
  - partition: iid  # before `data`, so that a data set with clients of its own can change it
  - data: adult
  - model: mlp
  - regularizer: none
  - strategy: fedavg
  - reweighing: none
  - postprocess: none
  - privacy: none
  - runtime: inprocess
  - tracker: none

# auto goes on, for at most 100 rounds, until 6 have not lowered the validation loss by 0.1%, or 15
# if clients are sampled. It is 10 under privacy=dp. It is 30 with another strategy than fedavg, a
# regulariser, a number in bound.confidence, or no validation rows.
rounds: auto
seed: 0  # of the partition, the splits, the first weights and every other draw but privacy noise
output_dir: null  # a new or empty folder; null makes one under outputs/
resume: false  # true continues the run in output_dir from its last complete round
# validation leaves the test rows untouched, to pick settings. all trains and evaluates on every
# row, as the paper does, which flatters accuracy.
evaluate_on: test
notion: statistical_parity  # of fairness; or equalized_odds, equal_opportunity

split:  # the shares of each client's rows that are held out
  validation: 0.1
  test: 0.2
  test_clients: 0  # the share of clients that never train, and are reported on apart

training:
  # With auto, each client takes about 32 steps in one epoch, at a rate of 0.01 or more that falls
  # by 3% a round. Beside a rate of your own, it takes 2 epochs in batches of 64. So it does for
  # your own model or a Dataset, at a rate of 0.001, and with up to 5 epochs if it is small.
  epochs: auto
  batch_size: auto
  learning_rate: auto
  optimizer: adam  # or adamw, sgd
  momentum: 0.0  # of sgd
  adam_epsilon: auto  # a fifth of an adapted rate, and otherwise 1e-8
  weight_decay: 0.0  # added to the gradient, or under adamw, applied apart from it
  schedule: auto  # of the rate over the rounds: constant, exponential, or cosine to 0
  decay: 0.99  # the factor a round, under the exponential schedule
  class_weights: null  # balanced, or a weight for each class: {0: 1, 1: 10}
  # The favourable one of two classes is predicted from this probability on. So 0.9 flags a bad
  # outcome from 0.1 on.
  threshold: 0.5
  validate: false  # give every round figures on the validation rows too
  # With auto, these four follow rounds=auto. Otherwise they are last, null, accuracy and ignore.
  keep: auto  # last, or best: deliver the round that does best on the validation rows
  patience: auto  # stop after this many rounds that do no better there
  select_by: auto  # what is best: loss, accuracy, balanced_accuracy, or budget within `bound`
  # adjust: if the loss stalls and clients differ widely in their classes, go on with each one's
  # mix added to its logits in training. ignore stops at once.
  label_skew: auto
  device: cpu  # or auto, cuda, cuda:1, mps
  threads: 1  # for each client; another number may round differently
  finetune_epochs: 0  # above 0, each client is evaluated on its own fine-tuned model
  send_finetuned: false  # real sites send those models, to be saved; a simulation always does
  report_loss: false  # also send the training loss, which Flower's QFedAvg needs

federation:
  fraction: 1.0  # of the clients, drawn anew for each round's training
  reports: all  # whom a method asks for reports and training counts; or sampled, those who trained
  min_clients: 1  # the run fails when fewer answer
  nodes: null  # how many to wait for under `flwr run`; under runtime=sites, null is all admitted
  node_timeout: 120  # seconds to wait for the nodes, and for a lost SuperLink
  round_timeout: 3600  # seconds, for training and again for evaluation; runtime=inprocess has none
  secure: auto  # what the server gets only as sums: weights (auto, at real sites), all or none

bound:
  global_budget: 0.001  # the most global disparity that you accept; null for no limit
  local_budget: 0.001  # likewise the local one; or a limit for each client: {north: 0.01}
  family: any  # the models that each round's ceiling is for: any, hull or derived
  global_notion: ${notion}  # the notion that the global budget is for
  local_notion: ${notion}  # likewise the local one
  unit: null  # bits, gap, or ratio: a lower limit such as 0.8; null is bits, for budgets below 0.05
  worst_client: false  # true holds every client to the local budget, and not their mean
  group_blind: false  # true allows only rules that ignore the group
  # The margin that the rule of postprocess=budget leaves for new people. auto aims at 95%,
  # a number such as 0.95 insists on a guarantee, and null leaves no margin. With strategy=budget
  # and no rule, a number asks for a certificate.
  confidence: auto
