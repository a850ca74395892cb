name: north
superlink: 127.0.0.1:8000
certificate: study/ca.crt
data: north.csv
labels: [approved]
groups: [sex]
inputs: [income, grade]
epsilon: 4
ledger: ledger
