name: mlp
_target_: null
hidden: [32, 32]
