# Writes to tensorboard/ in the run directory.
name: tensorboard
