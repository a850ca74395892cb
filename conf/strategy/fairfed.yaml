# A client whose gap is far from the global one counts for less in the average.
name: fairfed
_target_: null
beta: 1.0  # how much less; 0 is FedAvg
