"""The partitions. `partition=NAME` is the attribute `build` of the module NAME.

It is either `Natural`, or a function of `groups`, `labels` and `rng` that returns each row's
client. Rows are dealt in exact numbers, so that the seed decides only which rows go where.
"""
