"""A Hugging Face Trainer, logged by one call. A tiny BERT learns whether a sequence holds a certain token."""

import argparse
import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from tb_losscurves.integrations.huggingface import attach


def make_sequences(samples: int) -> list[dict[str, torch.Tensor]]:
    return [
        {"input_ids": row, "labels": (row == 7).any().long()} for row in torch.randint(1, 16, (samples, 10))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/huggingface")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    set_seed(0)
    config = BertConfig(
        vocab_size=16, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    with tempfile.TemporaryDirectory() as checkpoints:
        arguments = TrainingArguments(
            checkpoints,
            num_train_epochs=args.epochs,
            learning_rate=2e-3,
            per_device_train_batch_size=32,
            eval_strategy="epoch",
            report_to="none",
        )
        model = BertForSequenceClassification(config)
        trainer = Trainer(
            model, arguments, train_dataset=make_sequences(800), eval_dataset=make_sequences(200)
        )
        attach(trainer, args.log_dir, class_names=["absent", "present"])
        trainer.train()


if __name__ == "__main__":
    main()
