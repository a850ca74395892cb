"""The one ClientApp, for every runtime."""

from flwr.clientapp import ClientApp

from fl_fair.federation import messages
from fl_fair.federation.client.handlers import answer, report_failures
from fl_fair.federation.client.privacy import answer_privately
from fl_fair.federation.client.secure import answer_securely

app = ClientApp(mods=[report_failures, answer_securely, answer_privately])
app.train()(answer)
app.evaluate()(answer)
for query in messages.QUERIES:
    app.query(query.removeprefix("query."))(answer)
