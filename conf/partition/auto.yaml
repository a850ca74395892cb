# As `column` if the data has clients of its own or a column is named, and otherwise as `iid`.
name: auto
_target_: null
column: null  # the column that names each row's client
clients: null  # only for data without clients of its own, which gets two if this is null
