format_version: 1
name: north
superlink: 127.0.0.1:8000
tls: false
data: north.csv
labels: [y]
groups: [sex]
inputs: any
send: [counts, weights, score_bins]
max_rounds: 20
epsilon: 6
