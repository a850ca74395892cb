"""The one ClientApp, for every runtime."""

from flwr.clientapp import ClientApp

from fl_fair.federation import client, messages

app = ClientApp(mods=[client.report_failures])
app.query(messages.CONSENT)(client.consent)
app.query(messages.DESCRIBE)(client.introduce)
app.query(messages.TRAINING_COUNTS)(client.count_training_rows)
app.query(messages.SCORE_COUNTS)(client.count_scores)
app.query(messages.APPLY_RULE)(client.apply_rule)
app.query(messages.OWN_WEIGHTS)(client.send_own_weights)
app.train()(client.train)
app.evaluate()(client.evaluate)
