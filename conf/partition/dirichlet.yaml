# Each group's rows are dealt in shares drawn from a Dirichlet distribution. LoGoFair's split
# for its alpha is concentration=2*alpha, balanced=true and min_group_rows=20.
name: dirichlet
_target_: null
clients: 5
concentration: 0.5  # smaller is more uneven
# These are null when not in use, so that a _target_ of your own need not take them.
by: null  # label, to draw shares for each class in place of each group
balanced: null  # true gives no more to a client that has rows / clients already
min_group_rows: null  # draw again until every client has so many rows of each group
