"""Other tools' conventions, as tables. The spellings of phases and metrics are in format/spellings.py."""

import re

# Files
SETTINGS_FILES = ("hparams.yaml", "args.yaml")  # Lightning's and Ultralytics' hyperparameters
TRAINER_ARGUMENTS = "args/text_summary"  # the tag of the Hugging Face Trainer's
LFS_POINTER = b"version https://git-lfs"  # begins the stand-in that a clone without Git LFS holds

# Tags. Where a run has one of the first tags, those that begin with the prefix are of validation.
VALIDATION_PREFIXES = {
    ("lr/pg0", "x/lr0", "train/box_loss", "metrics/accuracy_top1"): "metrics/",  # Ultralytics
}
FOLD = re.compile(r"(?i)[-_/. ]?(?<![a-z])(?:fold|cv)[-_=/ ]?[0-9]+")
LEARNING_RATE_WORDS = ({"lr"}, {"learning", "rate"}, {"learningrate"})
REWARD_WORDS = {"reward", "rewards", "rew", "return", "returns"}  # Stable-Baselines3, RLlib, CleanRL, TRL
PREFERENCE_WORDS = {"chosen", "rejected", "margins", "accuracies"}  # DPO's rewards, beside an ordinary loss
# Words of the score that people report, the most telling first: mmengine, detectron2, Ultralytics.
HEADLINE_WORDS = ("map", "ap", "95", "miou", "bbox")
SPREAD_WORDS = {"max", "min", "std", "var", "median", "best", "worst"}  # RLlib logs these beside each mean

# Hyperparameters that differ in every run, whatever its recipe.
BOOKKEEPING = {
    "run_name",
    "run_id",
    "output_dir",
    "logging_dir",
    "log_dir",
    "logdir",
    "save_dir",
    "timestamp",
}
NAME_IS_THE_FOLDER_BESIDE = (
    "save_dir"  # Ultralytics' `name` is its folder's, while another's may be the model's
)

# Folders
CUSTOM_SCALARS_FOLDER = "metrics"  # Keras's guide puts them beside train/ and validation/
NAMED_EVALUATION_PREFIX = "eval_"  # of a TF1 estimator's folders
PLAIN_FOLDERS = {
    "lightning_logs",
    "runs",
    "logs",
    "log",
    "tb",
    "tb_logs",
    "tensorboard",
    "summaries",
    "events",
}
LAUNCH_STAMP = re.compile(
    r"""(?x)[-_.]?(?:
        [A-Z][a-z]{2}[0-9]{2}_[0-9]{2}-[0-9]{2}-[0-9]{2}(?:_[^/_]+)?   # SummaryWriter's time and host
        | 20[0-9]{2}[-_.]?[01][0-9][-_.]?[0-3][0-9](?:[-_T. /]?[0-2][0-9][-_:.]?[0-5][0-9](?:[-_:.]?[0-5][0-9])?)?
        | (?<![0-9])[0-2][0-9]-[0-5][0-9]-[0-5][0-9](?![0-9])           # Hydra's time of day
        | (?<![0-9.])[0-9]{7,10}(?:\.[0-9]+)?(?![0-9])                  # a job's number, or Unix time
        | (?<![a-z0-9])(?=[a-f]*[0-9])(?=[0-9]*[a-f])[0-9a-f]{7,}(?![a-z0-9])   # a hash
    )"""
)
