"""The client. fl-fair adds one record to its evaluate reply, with its rows by score bin."""

import loans
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fl_fair.federation import counts_record

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    features, labels, _ = loans.load(context.node_config["partition-id"], "train")
    model = loans.model_with(message.content["arrays"].to_numpy_ndarrays())
    model.partial_fit(features, labels)
    reply = {
        "arrays": ArrayRecord([model.coef_, model.intercept_]),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    branch = context.node_config["partition-id"]
    features, labels, sex = loans.load(branch, "validation")
    model = loans.model_with(message.content["arrays"].to_numpy_ndarrays())
    counts = counts_record(
        labels,
        model.predict(features),
        sensitive_features=sex,
        client=f"branch {branch}",
        scores=model.predict_proba(features)[:, 1],
        bins=32,
    )
    reply = {"metrics": MetricRecord({"num-examples": len(labels)}), "counts": counts}
    return Message(RecordDict(reply), reply_to=message)
