# A row weighs P(group) P(label) / P(group, label), from all clients' training rows.
# One without a group gets the mean factor of its client's other rows of its label.
name: global
