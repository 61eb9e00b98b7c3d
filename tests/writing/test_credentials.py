"""No credential is written or shown, and no ordinary setting is lost."""

import argparse
import json
from pathlib import Path

import pytest
from torch.utils.tensorboard import SummaryWriter

from tb_losscurves import leaderboard, load_run
from tb_losscurves.cli import main
from tb_losscurves.format.credentials import mask_all
from tb_losscurves.messages import LossCurvesWarning
from tests.dashboard.helpers import asker
from tests.dashboard.test_report import stored_answers
from tests.helpers import bytes_under

RANDOM = "a1B2c3D4" * 5
SECRET_NAMES = """
    api_key apiKey APIKEY x-api-key wandb_api_key WANDBAPIKEY wandb.key openai_key api_key_2 api_keys.openai
    token hub_token HF_TOKEN hfToken HF_TOKEN_WRITE token_hf push_to_hub_token use_auth_token accesstoken
    slack.bot_token hub_token.value db.password DBPassword passwd pwd db_pass ssh_passphrase password_db
    secret client_secret aws_secret_access_key AWS_ACCESS_KEY_ID secrets.github credentials.user auth
    headers.Authorization private_key cookie slack_webhook_url connection_string
"""
ORDINARY = {
    "max_tokens": 512,
    "max_new_tokens": "64",
    "max_token": "4096",
    "tokenizer": "bert-base-uncased",
    "hf_tokenizer": "gpt2",
    "tokenizer.pad_token": "[PAD]",
    "eos_token": "END",
    "think_token": "<think>",
    "pad_token_id": 0,
    "token_type": "bpe",
    "special_tokens": '["<a>", "<b>"]',
    "tokens_file": f"/data/{RANDOM}.bin",
    "use_auth_token": True,
    "hub_token": "None",
    "api_key": "",
    "label_key": "labels",
    "key_dim": 64,
    "keypoints": "coco",
    "author": "lab",
    "bypass": "yes",
    "forward_pass": "fused",
    "secret_size": 100,
    "secretion_model": "small",
    "commit": "0123456789abcdef" * 2,
    "backbone": "sk-resnet50-imagenet-pretrained",
    "repository": "ssh://git@example.org/project.git",
    "data": "https://example.org:8080/set@v1?split=train",
    "command": "train.py --max-tokens 512 --pad_token PAD --use_auth_token --lr 0.1 --sort-key length",
    "template": "{{ bos_token }}{% set eos_token = 'x' %}",
}


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_masked_by_name(name):
    assert mask_all({name: "hunter2"}) == {name: "***"}


def test_a_doubtful_name_masks_only_what_looks_random_and_a_password_may_be_a_number():
    given = {"key": RANDOM, "tokens.ci": RANDOM[::-1], "sort.key": "length", "dbpass": 1234}
    assert list(mask_all(given).values()) == ["***", "***", "length", "***"]


def test_ordinary_settings_stay():
    assert mask_all(ORDINARY) == ORDINARY


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgresql://me:{}@db:5432/runs", "p@ss/w:rd"),
        ("redis://:{}@cache, redis://other", "hunter2"),
        ("git+https://{}@example.org/project", RANDOM),
        ("https://example.org/data?split=val&token={}&page=2", "hunter2"),
        ("https://example.org/blob?sv=2024&sig={}", RANDOM),
        ("train.py --lr 0.1 --api-key {} --epochs 3", "hunter2"),
        ("train.py --hub_token={} --epochs 3", "hun,ter&2"),
        ("train.py --password '{}' --epochs 3", "two words"),
        ("HF_TOKEN={} python train.py db.user=me", "hunter2"),
        ("train.py +db.password={} lr=1", "hunter2"),
        ("wandb login {} && train.py", RANDOM),
        ("curl -u me:{} -H 'Accept: text'", "hunter2"),
        ("curl -H 'Authorization: Basic {}' url", "aGk="),
        ('["train.py", "--api-key", "{}", "--lr", "1"]', "hunter2"),
        ('["train.py --password \\"{}\\" --lr 1"]', "two words"),
        ('[{{"host": "a", "password": "{}"}}]', 'a \\" b'),
        ('[{{"credentials": {}, "port": 1}}]', '{"user": "me", "pin": 1}'),
        ("Settings(lr=0.1, api_key='{}')", "hunter2"),
        ("Server=db;Pwd={};Database=runs", "hunter2"),
        ("upload {} now", f"hf_{RANDOM}"),
        ("{}", f"sk-proj-{RANDOM}"),
        ("https://hooks.slack.com/services/{}", f"T0/B0/{RANDOM}"),
        ("{}\n", "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----"),
    ],
)
def test_masked_inside_any_text(text, secret):
    masked = mask_all({"note": text.format(secret)})
    assert masked == mask_all(masked) == {"note": text.format("***")}


def test_a_credential_is_masked_where_it_is_repeated():
    assert mask_all({"api_key": RANDOM, "command": f"run {RANDOM} 3"})["command"] == "run *** 3"


def test_none_reaches_the_disk(make_log):
    settings = {"api_key": b"hunter2", "db": {"password": "hunter2"}, "hosts": [{"token": "hunter2"}]}
    with make_log(hparams=argparse.Namespace(lr=0.1, **settings)) as log:
        log.add_hparams({"hub_token": "hunter2", "depth": 3}, {"score": 1}, {"hub_token": ["hunter2"]})
    assert b"hunter2" not in bytes_under(log.log_dir)
    assert load_run(log.log_dir).hparams == {
        "lr": 0.1,
        "api_key": "***",
        "db.password": "***",
        "hosts": '[{"token": "***"}]',
        "hub_token": "***",
        "depth": 3,
    }


def test_none_that_is_already_stored_is_shown(tmp_path, capsys):
    runs = tmp_path / "runs"
    for name in ("summary", "yaml", "trainer"):
        settings = {"api_key": f"hunter2{name}", "url": f"ftp://me:hunter2@{name}", "depth": len(name)}
        with SummaryWriter(runs / name) as writer:
            writer.add_scalar("loss/val", 1, 0)
            if name == "summary":
                writer.add_hparams(settings, {}, run_name=".")
            elif name == "yaml":
                Path(runs, name, "hparams.yaml").write_text(json.dumps(settings))
            else:
                writer.add_text("args", json.dumps(settings))
    for options in ([], ["--json"], ["--group-by", "api_key"]):
        main(["compare", str(runs), *options])
    main(["report", str(runs), "-o", str(tmp_path / "report.html")])
    for shown in (
        leaderboard(runs).to_csv(),
        capsys.readouterr().out,
        json.dumps(asker(runs)("overview")),
        stored_answers(tmp_path / "report.html"),
    ):
        assert "hunter2" not in shown and "ftp://me:***@yaml" in shown


def test_a_damaged_settings_file_is_not_quoted(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", 1, 0)
    (tmp_path / "hparams.yaml").write_text("lr: 1\napi_key: hunter2: [")
    with pytest.warns(LossCurvesWarning, match="line 2") as caught:
        assert load_run(tmp_path).hparams == {}
    assert "hunter2" not in str(caught[0].message)
