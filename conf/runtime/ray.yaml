# The clients run in Ray's workers. On Windows, Ray needs Python 3.12 or earlier.
name: ray
address: null  # of a Ray cluster to join; null starts one on this machine
client_gpus: 0.0  # the share of a GPU that Ray reserves for a client; with 0, it sees none
