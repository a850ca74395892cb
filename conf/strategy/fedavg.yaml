name: fedavg
_target_: null
