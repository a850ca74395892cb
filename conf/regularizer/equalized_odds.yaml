name: equalized_odds
_target_: null
beta: 0.1
