# Each group's rows are dealt in shares drawn from a Dirichlet distribution.
name: dirichlet
_target_: null
clients: 5
concentration: 0.5  # smaller is more uneven
