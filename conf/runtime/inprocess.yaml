# The clients are called directly, in this process.
name: inprocess
# Train and evaluate a round's clients together: as one stack if the model is a Sequential of linear
# layers and plain activations, or in threads if it also has Conv2d, pooling or norms, but no
# dropout. Any regulariser must be built in. false asks them one by one.
vectorize: true
