# q-FedAvg, in which a client with a high loss counts for more.
name: qffl
_target_: null
q: 1.0  # how much more a client with a high loss counts; 0 is FedAvg
lipschitz: 0.1  # L, which shortens the step; null is the paper's 1 / learning rate, meant for SGD
