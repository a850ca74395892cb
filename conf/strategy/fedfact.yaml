# Cost-sensitive training with personal models. It has its own limits, and does not read `bound`.
name: fedfact
_target_: null
global_gap: 0.01  # the gap between the two groups' rates that is allowed over all clients
local_gap: 0.01  # and at each client
step: 0.03  # of the multipliers
mixing_rate: 0.3  # how fast a client shifts to the better of the shared model and its own
