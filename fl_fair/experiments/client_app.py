"""The one ClientApp, for every runtime."""

from flwr.clientapp import ClientApp

from fl_fair.federation import messages
from fl_fair.federation.client import handlers

app = ClientApp(mods=[handlers.report_failures])
app.query(messages.CONSENT)(handlers.consent)
app.query(messages.DESCRIBE)(handlers.introduce)
app.query(messages.TRAINING_COUNTS)(handlers.count_training_rows)
app.query(messages.SCORE_COUNTS)(handlers.count_scores)
app.query(messages.APPLY_RULE)(handlers.apply_rule)
app.query(messages.OWN_WEIGHTS)(handlers.send_own_weights)
app.train()(handlers.train)
app.evaluate()(handlers.evaluate)
