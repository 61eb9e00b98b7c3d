import re
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import resnet18

from examples.market1501 import model as model_module
from examples.market1501.data import InputError
from examples.market1501.model import ReidModel, pretrained_resnet
from examples.market1501.recipes import PRESETS
from examples.market1501.training import make_optimizer, rate_factor, triplet


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    resnet = resnet18()
    resnet(torch.randn(4, 3, 32, 32) * 3 + 1)  # so that the batch norms have statistics to fold
    return resnet.eval()


@pytest.mark.parametrize(("preset", "shape"), [("baseline", (2048, 2, 1)), ("strong", (2048, 4, 2))])
def test_resnet50_presets(preset, shape):
    model = ReidModel(pretrained_resnet("resnet50", "random"), PRESETS[preset], 751)
    images = torch.randn(2, 3, 64, 32)
    assert model.backbone(images).shape[1:] == shape
    assert [output.shape for output in model(images)] == [(2, 512), (2, 751)]
    groups = make_optimizer(model, PRESETS[preset]).param_groups
    assert [group["lr"] for group in groups] == [0.005, 0.05]
    assert sum(len(group["params"]) for group in groups) == len(list(model.parameters()))


def test_freezing_keeps_the_function_and_stops_the_gradient(resnet):
    frozen = ReidModel(deepcopy(resnet), PRESETS["cpu"], 5).eval()
    images = torch.randn(2, 3, 128, 64)
    stem = resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(images))))
    expected = resnet.layer3(resnet.layer2(resnet.layer1(stem)))
    torch.testing.assert_close(frozen.backbone(images), expected, atol=1e-3, rtol=1e-3)
    assert not frozen.backbone[:5](images).requires_grad
    assert frozen.backbone[:6](images).requires_grad


def test_weights_come_from_a_file_or_the_hub(resnet, tmp_path, monkeypatch):
    torch.save(resnet.state_dict(), tmp_path / "weights.pth")
    (tmp_path / "owner/name").mkdir(parents=True)
    save_file(resnet.state_dict(), tmp_path / "owner/name/model.safetensors")
    monkeypatch.setattr(model_module, "hf_hub_download", lambda name, file: str(tmp_path / name / file))
    for weights in (tmp_path / "weights.pth", tmp_path / "owner/name/model.safetensors", "owner/name"):
        loaded = pretrained_resnet("resnet18", str(weights))
        torch.testing.assert_close(loaded.state_dict(), resnet.state_dict())


def test_bad_weights_never_become_random_ones(resnet, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "cut.safetensors").write_bytes(b"cut")
    torch.save({"conv1.weight": resnet.conv1.weight}, tmp_path / "part.pth")
    files = [str(tmp_path / name) for name in ("missing.pth", "cut.safetensors", "part.pth")]
    for weights in (*files, "owner/not-in-the-cache"):
        with pytest.raises(InputError, match=re.escape(weights)):
            pretrained_resnet("resnet18", weights)


def test_learning_rate_schedules():
    assert [rate_factor(step, 60, PRESETS["baseline"]) for step in (0, 39, 40, 59)] == [1, 1, 0.1, 0.1]
    linear = replace(PRESETS["cpu"], warm_up=0.2)
    assert [rate_factor(step, 10, linear) for step in (0, 1, 2, 6, 9)] == [0.5, 1, 1, 0.5, 0.125]


def test_triplet_loss_rewards_separated_identities_and_survives_a_batch_of_one():
    features = torch.tensor([[1.0, 0], [1, 0.1], [0, 1], [0.1, 1]], requires_grad=True)
    assert triplet(features, torch.tensor([0, 0, 1, 1])).mean() < 0.001
    assert triplet(features, torch.tensor([0, 1, 0, 1])).mean() > 10
    triplet(features, torch.zeros(4)).mean().backward()
    assert features.grad.isfinite().all()
