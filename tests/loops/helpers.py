import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import load_run

ROWS = 23
_generator = torch.Generator().manual_seed(0)
X, VALUES = torch.randn(2, ROWS, 5, generator=_generator)
Y = torch.randint(5, (ROWS,), generator=_generator)
DATA = TensorDataset(X, Y)
NO_WARNINGS = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")


def loader(rows=5, *tensors):
    data = TensorDataset(*tensors) if tensors else DATA
    return DataLoader(data, rows, shuffle=True, generator=torch.Generator().manual_seed(1))


def model_and_optimizer(lr=0.0):
    """With no learning rate, every batch is scored by one model, so the whole set at once is the reference."""
    torch.manual_seed(0)
    model = nn.Linear(5, 5)
    return model, torch.optim.SGD(model.parameters(), lr)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def closed(log):
    log.close()
    return load_run(log.log_dir)
