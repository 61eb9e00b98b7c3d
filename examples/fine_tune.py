"""Fine-tune a language model for one epoch, with a live loss curve, and perplexity every few steps."""

import argparse
import random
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


def texts(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    return [rng.choice([recipe, forecast, arithmetic])(rng) for _ in range(count)]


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
    train_set, val_set = ([tokenizer(text) for text in texts(*each)] for each in [(args.texts, 0), (64, 1)])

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
            preview=lambda row: tokenizer.decode(row["input_ids"]),
        )
        trainer.train()

    run = load_run(args.log_dir)
    before, best = run.curve("perplexity", "val").point(0), run.best()
    print(
        f"Perplexity went from {before.value:.1f} to {best.value:.2f}, at step {best.step}. The hardest texts:"
    )
    print(run.hardest("val", 3)[["id", "loss", "text"]].to_string(index=False))


if __name__ == "__main__":
    main()
