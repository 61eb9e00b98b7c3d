"""Fine-tune a language model for one epoch, with a live loss curve, perplexity every few steps, and loss by source."""

import argparse
import random
import string
import tempfile

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

from tb_losscurves import load_run
from tb_losscurves.integrations.huggingface import attach

FOODS = ["rice", "lentils", "onions", "carrots", "barley", "beans", "leeks", "apples"]
GARBLED = 7  # the text that is spoilt, for the logger to find
TOWNS = ["the coast", "the hills", "the valley", "the north", "the islands"]


def recipe(rng: random.Random) -> str:
    verb, (first, second) = rng.choice(["Boil", "Roast", "Fry"]), rng.sample(FOODS, 2)
    return f"{verb} the {first} for {rng.randint(2, 40)} minutes, then add the {second}."


def forecast(rng: random.Random) -> str:
    weather = rng.choice(["Rain", "Fog", "Sun", "Snow"])
    return f"{weather} in {rng.choice(TOWNS)} tomorrow, with a high of {rng.randint(-5, 30)} degrees."


def arithmetic(rng: random.Random) -> str:
    first, second = rng.randint(1, 20), rng.randint(1, 20)
    return f"What is {first} plus {second}? It is {first + second}."


def texts(count: int, seed: int) -> list[tuple[str, str]]:
    """Each with the name of its source."""
    rng = random.Random(seed)
    return [(source(rng), source.__name__) for source in rng.choices([recipe, forecast, arithmetic], k=count)]


def garbled(length: int) -> str:
    """As a failed download might leave."""
    return "".join(random.Random(0).choices(string.ascii_letters + string.punctuation, k=length))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--log-dir", default="runs/fine_tune")
    parser.add_argument("--texts", type=int, default=800)
    parser.add_argument("--evaluate-every", type=int, default=20, help="steps")
    args = parser.parse_args()

    tokenizer, model = (
        AutoTokenizer.from_pretrained(args.model),
        AutoModelForCausalLM.from_pretrained(args.model),
    )
    tokenizer.pad_token = tokenizer.eos_token
    train_texts, val_texts = texts(args.texts, 0), texts(64, 1)
    train_texts[GARBLED] = garbled(60), "recipe"
    train_set, val_set = (
        [{**tokenizer(text), "source": source} for text, source in each] for each in (train_texts, val_texts)
    )

    with tempfile.TemporaryDirectory() as checkpoints:
        settings = TrainingArguments(
            checkpoints,
            num_train_epochs=1,
            learning_rate=1e-4,
            eval_strategy="steps",
            eval_steps=args.evaluate_every,
            eval_on_start=True,
            save_strategy="no",
            report_to="none",
        )
        collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
        trainer = Trainer(model, settings, collator, train_set, val_set)
        attach(
            trainer,
            args.log_dir,
            monitor="perplexity/val",
            metadata=["source"],
            preview=lambda row: tokenizer.decode(row["input_ids"]),
        )
        trainer.train()

    run = load_run(args.log_dir)
    before, best = run.curve("perplexity", "val").point(0), run.best()
    print(
        f"Perplexity went from {before.value:.1f} to {best.value:.2f}, at step {best.step}. The hardest texts:"
    )
    print(run.hardest("val", 3)[["id", "loss", "text"]].to_string(index=False))
    print("\nValidation loss by source, at each step:")
    print(run.slice_curves("val", "source").pivot(index="step", columns="source", values="loss").round(3))
    print(f"\nSpikes in the training loss, where text {GARBLED} was garbled:")
    print(run.spikes()[["step", "id", "loss", "share", "cause"]].to_string(index=False))


if __name__ == "__main__":
    main()
