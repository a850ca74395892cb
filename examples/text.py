"""Train a head on a frozen pretrained text model. Only the head's weights travel.

    pip install transformers
    python examples/text.py

The first run downloads the model from Hugging Face, which is about 90 MB.
"""

import random

from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import fl_fair as ff

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
REMARKS = (
    ["often misses deadlines", "was rude to customers", "makes careless mistakes", "does the job"],
    ["delivers excellent work", "is trusted by the team", "solves hard problems", "does the job"],
)


def references(rows: int, seed: int) -> list[tuple[dict[str, Tensor], int, str]]:
    """Made-up items of (tokens, hired, group), in which men were hired more often."""
    rng = random.Random(seed)
    groups = rng.choices(["She", "He"], k=rows)
    labels = [int(rng.random() < (0.7 if group == "He" else 0.3)) for group in groups]
    texts = [f"{who} {rng.choice(REMARKS[y])}." for who, y in zip(groups, labels, strict=True)]
    tokenizer = AutoTokenizer.from_pretrained(BACKBONE)
    tokens = tokenizer(
        texts, padding="max_length", max_length=10, truncation=True, return_tensors="pt"
    )
    return [({key: tokens[key][i] for key in tokens}, labels[i], groups[i]) for i in range(rows)]


class Classifier(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.backbone = AutoModel.from_pretrained(BACKBONE).requires_grad_(False)
        self.head = nn.Linear(self.backbone.config.hidden_size, outputs)

    def forward(self, **tokens: Tensor) -> Tensor:
        mask = tokens["attention_mask"].unsqueeze(2)
        return self.head((self.backbone(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))


if __name__ == "__main__":
    run = ff.run(
        "rounds=2",
        "training.epochs=1",
        "training.learning_rate=0.02",
        "postprocess=budget",
        data={"north": references(300, 0), "south": references(300, 1)},
        model=Classifier,
        on_round=print,
    )
    print(run.summary["postprocessed"]["verdict"])
    print("Eight new references:", run.predict(references(8, 2), client="north"))
    print(f"The report is {run.path / 'report.html'}")
