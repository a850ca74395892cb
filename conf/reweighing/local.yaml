# The same, from each client's own training rows.
name: local
