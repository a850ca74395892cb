# The clients' models are averaged by their training rows.
name: fedavg
_target_: null
