# The defaults of `training` under privacy=dp. Large batches outweigh the noise in each step.
batch_size: 512
optimizer: sgd
learning_rate: 0.3
