# ACSIncome from the US Census: a client a state. The label is an income above $50,000.
defaults:
  - override /partition@_global_.partition: column
  - _self_

name: acs_income
_target_: null
# A folder of the Census's psam_pNN.csv, which need the extra `acs`; null downloads them. Or one
# table with the columns AGEP COW SCHL MAR OCCP POBP RELP WKHP SEX RAC1P PINCP STATE.
path: null
year: 2018  # of the Census files, from 2017 on
states: null  # such as [CA,TX]; null for all
sensitive: SEX  # or RAC1P, another column, or several: [SEX,RAC1P]
control: null  # legitimate factors: groups are compared among the test rows that agree in them
bands: null  # edges that divide a sensitive column or control of numbers: {AGEP: [26, 60]}
use_sensitive: true  # false keeps the sensitive columns out of the model's inputs
exclude: []  # other columns to keep out of the inputs
numbers: auto  # bins, or standard: one input a number, as your own model and privacy=dp get
min_count: 1  # the fewest rows behind a statistic that a client sends; these rows are public
