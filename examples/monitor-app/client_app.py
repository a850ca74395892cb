"""The client. fl-fair adds one record to its evaluate reply."""

import task
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fl_fair.federation import counts_record

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    features, labels, _ = task.load(context.node_config["partition-id"], "train")
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    reply = {
        "arrays": ArrayRecord([task.fit(weights, features, labels)]),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    branch = context.node_config["partition-id"]
    features, labels, groups = task.load(branch, "test")
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    predictions = task.predict(weights, features)
    reply = {
        "metrics": MetricRecord({"num-examples": len(labels)}),
        "counts": counts_record(
            labels, predictions, sensitive_features=groups, client=f"branch {branch}"
        ),
    }
    return Message(RecordDict(reply), reply_to=message)
