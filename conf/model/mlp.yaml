# A multilayer perceptron.
name: mlp
_target_: null
hidden: [32, 32]  # the widths of its hidden layers
