strategy:
  name: FedAvg
seed: 0
notion: statistical_parity
bound:
  global_budget: 0.001
  local_budget: 0.001
  global_notion: statistical_parity
  local_notion: statistical_parity
  unit: bits
  worst_client: false
  group_blind: false
  family: any
