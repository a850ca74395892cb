# UCI Adult, shipped with the package. The label is an income above $50,000. `?` is a category.
name: adult
_target_: null
sensitive: sex  # or another column, or several: [sex,race]
control: null  # legitimate factors: groups are compared among the test rows that agree in them
bands: null  # edges that divide a sensitive column or control of numbers: {age: [26, 60]}
use_sensitive: true  # false keeps the sensitive columns out of the model's inputs
exclude: []  # other columns to keep out of the inputs
numbers: auto  # bins, or standard: one input a number, as your own model and privacy=dp get
min_count: 1  # the fewest rows behind a statistic that a client sends; these rows are public
