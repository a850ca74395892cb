name: south
superlink: 127.0.0.1:8000
certificate: study/ca.crt
data: south.csv
labels: [approved]
groups: [sex]
inputs: [income, grade]
send: [counts, weights, histograms, score_bins]
exact: true
min_count: 3
secure: weights
peers: [study/sites/north.pub, study/sites/west.pub]
min_sites: 3
