# ProPublica's COMPAS file. The favourable class is no new charge in two years. The usual filter
# keeps screenings within 30 days of the arrest, with is_recid not -1 and a degree other than O.
# The inputs are race, sex, age, the charge degree and the four counts of earlier offences.
name: compas
_target_: null
path: null  # compas-scores-two-years.csv, or its folder; null downloads it into the cache
sensitive: race  # or sex, or both: [race,sex]
other_races: merge  # all but African-American are one group; keep has all six; drop leaves two
control: null  # legitimate factors: groups are compared among the test rows that agree in them
bands: null  # edges that divide a sensitive column or control of numbers: {age: [25, 46]}
use_sensitive: true  # false keeps the sensitive columns out of the model's inputs
use_score: false  # true makes COMPAS's own decile_score an input
exclude: []  # other columns to keep out of the inputs
numbers: auto  # bins, or standard: one input a number, as your own model and privacy=dp get
min_count: 1  # the fewest rows behind a statistic that a client sends; these rows are public
