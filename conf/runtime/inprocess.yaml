# The clients are called directly, in this process.
name: inprocess
# Train and evaluate a round's clients together, if the model is a Sequential of linear layers and
# plain activations and any regulariser is built in. false asks them one by one.
vectorize: true
