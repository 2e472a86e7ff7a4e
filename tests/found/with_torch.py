import copy
import inspect
import io
import pickle
import threading
import traceback
import warnings
import weakref

import torch
from both_ways import tell
from torch import nn

import legato

warnings.simplefilter("error", UserWarning)  # a scheduler warns if its wrapper of `step` is passed by


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 4))

    def forward(self, x, scale=1.0):
        return self.body(x) * scale


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))

    @torch.no_grad()
    def pick(self, x):
        return (x @ self.weight).softmax(-1).cumsum(-1)


class Threaded(Net):
    pass


class Marked(nn.Module):
    @torch.compiler.disable
    def forward(self, x):
        return x.sin() + 1


class Traced(nn.Module):
    def forward(self, x):
        return x.cos() * x.shape[0]


class Rows(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return torch.arange(4.0) * index + 1

    def __len__(self):
        return 40


def looks(model, optimizer):
    return (
        [list(vars(one)) for one in (model, optimizer)],
        dict(vars(Net)),
        model.forward,
        type(model.forward),
        inspect.signature(model.forward),
        list(model.state_dict()),
        b"legato" in pickle.dumps(model),
    )


def training():
    torch.manual_seed(0)
    model, hooked, losses = Net(), [], []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
    handle = model.body[0].register_forward_hook(lambda *_: hooked.append("layer"))
    optimizer.register_step_post_hook(lambda *_: hooked.append("step"))
    for _ in range(12):
        loss = model(torch.randn(6, 4)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    handle.remove()
    assert hooked == ["layer", "step"] * 12

    before, file, x = looks(model.eval(), optimizer), io.BytesIO(), torch.randn(6, 4)
    torch.save(model, file)
    file.seek(0)
    for twin in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        twin.body[3].bias.data += 1
        losses += [(twin(x) - model(x)).sum().item()]
    assert looks(model, optimizer) == before and not before[-1] and "forward" not in vars(model)

    alive = weakref.ref(model), weakref.ref(model.body[0].weight)
    del model, optimizer, scheduler, before, loss
    assert alive[0]() is None
    return losses


def closures():
    torch.manual_seed(1)
    weight = torch.randn(8, requires_grad=True)
    optimizer = torch.optim.RMSprop([weight], lr=0.1)

    def closure():
        optimizer.zero_grad()
        loss = (weight - 1).square().sum()
        loss.backward()
        return loss

    return [optimizer.step(closure=lambda: closure()).item() for _ in range(12)]


def entry_points():
    torch.manual_seed(2)
    policy = Policy()
    return [policy.pick(torch.randn(3, 4)).sum().item() for _ in range(24)]


def threads():
    torch.manual_seed(3)
    model, sums = Threaded().eval(), []
    thread = threading.Thread(target=lambda: sums.extend(model(torch.ones(2, 4) * n).sum().item() for n in range(8)))
    thread.start()
    thread.join()
    return sums


def errors():
    model = Net()
    for _ in range(5):
        model(torch.ones(6, 4))
    try:
        model(torch.ones(6, 5))
    except RuntimeError as error:
        return [str(error), *(f"{frame.name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__))]


def markers():
    marked, model = Marked(), Net().eval()
    for _ in range(6):
        model(torch.ones(6, 4))
    calls = legato.stats().calls
    for disable in (legato.disable, torch.compiler.disable):
        disable(lambda x: model(x))(torch.ones(6, 4))
    assert legato.stats().calls == calls
    return [marked(torch.full([2], n)).sum().item() for n in range(8)]


def tracing():
    model = Traced()
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(lambda x: model(model(model(model(model(model(x)))))), torch.ones(2))
    return traced(torch.ones(3)).tolist()


def workers():
    return [batch.sum().item() for batch in torch.utils.data.DataLoader(Rows(), 8, num_workers=1)]


tell(training, closures, entry_points, threads, errors, markers, tracing, workers)
