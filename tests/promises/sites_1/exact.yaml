name: north
superlink: 127.0.0.1:8000
certificate: study/ca.crt
data: north.csv
labels: [approved]
groups: [sex]
inputs: [income, sex]
min_count: 10
max_rounds: 20
send: [counts, weights, score_bins]
fixed: {seed: 0}
