# Your own table: CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or Stata.
defaults:
  - override /partition@_global_.partition: auto
  - _self_

name: table
_target_: null  # a function of your own that returns a pandas DataFrame, in place of the reader
path: null  # required: a file, or a list, folder or pattern of files, of which each is a client
label: null  # required: the column to predict
sensitive: null  # required: the column that holds the group, or a list of columns
control: null  # legitimate factors: groups are compared among the test rows that agree in them
bands: null  # edges that divide a sensitive column or control of numbers: {age: [26, 60]}
as_group: null  # values of those columns that are groups, though they look like `Unknown` or a second code
client: null  # the column that names each row's client; never an input
person: null  # the ID that a person's rows share, which then stay in one part; never an input
split_column: null  # the column that says train, validation or test; never an input
positive: null  # the favourable class; null is 1, true or yes, unless the label sounds like `denied`

use_sensitive: null  # true makes the sensitive columns inputs; null only if `features` has them
features: null  # the input columns, in order; null for all that have no other role
exclude: []  # columns to keep out of the inputs
categorical: []  # columns whose numbers are codes, or whose dates are categories
numeric: []  # columns in which text is an error; elsewhere a few such cells count as missing
schema: null  # what is known without the rows: {job: [nurse, cook], age: {mean: 40, scale: 12}}
numbers: auto  # bins, or standard: one input a number, as your own model and privacy=dp get
min_count: 5  # the fewest training rows behind a mean or a category's name that a client sends

drop_missing: false  # leave out and count rows without a label, a group or a client; else those without a group train
merge_spellings: true  # read `Female` and `female `, or the labels 1 and yes, as one value
missing: []  # texts that mean "missing" in every column, beside the empty cell
missing_codes: null  # numbers that mean "missing" in one column: {chol: [0]}
decimal: null  # "." or ",", where the file does not show it
date_order: null  # day-first, month-first or year-first, where the file does not show it
encoding: null  # of a text file that is not UTF-8 or UTF-16, such as cp1252
sheet: null  # of a workbook
skip_footer: null  # how many rows at the bottom are not data
header: null  # the columns' names, for a file that has none
