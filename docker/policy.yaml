# A site's policy for compose.yaml. Copy it to each site's folder, and edit the name and columns.
name: site-a
superlink: superlink:8000
certificate: ca.crt
data: rows.csv
folder: ~/site  # on the site's volume, as its privacy ledger is
labels: [approved]
groups: [sex]
inputs: [income, job, sex]
send: [counts, weights, histograms, score_bins]  # the last allows postprocess=budget
# peers: [site-b.pub, site-c.pub]  # to sum with these sites alone, copy their keys to this folder
exact: true  # answers without noise. To require privacy=dp, write a total such as `epsilon: 3` instead
