# The clients that the data itself names.
name: column
_target_: null
column: null  # the column that names each row's client; null for the data set's own clients
