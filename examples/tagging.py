"""Finetune a Hugging Face model to tag words, simulated from a CoNLL file's own tags.

python examples/tagging.py train.conll

Each line of the file has a word and its tag, and an empty line ends a sentence. Needs the extra
`pretrained`.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch import Tensor
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
)

from al_lightning import ActiveDataModule, MaxiMinSelection


class Tagger(LightningModule):
    def __init__(self, encoder: str, tags: int) -> None:
        super().__init__()
        self.model = AutoModelForTokenClassification.from_pretrained(encoder, num_labels=tags)
        self.model.train()

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        return self.model(**batch).loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        body = {"params": self.model.base_model.parameters(), "lr": 1e-4}
        return torch.optim.AdamW([body, {"params": self.model.classifier.parameters()}], 0.01)


def tokenized(tokenizer: Any, words: list[str], tags: list[int]) -> dict[str, list[int]]:
    """A word's first piece carries its tag, and every other token −100."""
    pieces = tokenizer(words, is_split_into_words=True, truncation=True)
    owners = pieces.word_ids()
    is_first = [word not in (None, *owners[:at]) for at, word in enumerate(owners)]
    labels = [tags[word] if first else -100 for word, first in zip(owners, is_first, strict=True)]
    return {**pieces, "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--budget", type=int, default=400, help="a quarter is the audit")
    parser.add_argument("--epochs", type=int, default=8, help="in each round")
    options = parser.parse_args()
    seed_everything(0)

    blocks = re.split(r"\n\s*\n", options.file.read_text(encoding="utf-8").strip())
    sentences = [[line.split() for line in block.splitlines()] for block in blocks]
    names = sorted({line[-1] for sentence in sentences for line in sentence})
    tokenizer = AutoTokenizer.from_pretrained(options.encoder)
    pool = [
        tokenized(tokenizer, [line[0] for line in lines], [names.index(line[-1]) for line in lines])
        for lines in sentences
    ]

    collate = DataCollatorForTokenClassification(tokenizer)
    data = ActiveDataModule(pool, task="tagging", classes=names, batch_size=16, collate_fn=collate)
    quarter = options.budget // 4
    selection = MaxiMinSelection(budget=options.budget, query_size=quarter, audit=quarter)
    trainer = Trainer(
        devices=1, max_epochs=options.epochs, enable_checkpointing=False, callbacks=[selection]
    )
    trainer.fit(Tagger(options.encoder, len(names)), datamodule=data)


if __name__ == "__main__":
    main()
