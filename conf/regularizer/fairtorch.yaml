# FairTorch's DemographicParityLoss(alpha=100), which looks at the first group only.
name: fairtorch
_target_: null
beta: 0.1  # the penalty's factor in the loss
