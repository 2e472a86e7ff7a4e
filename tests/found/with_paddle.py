import copy
import tempfile

import numpy as np
import paddle
from both_ways import tell
from paddle import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))

    def forward(self, x):
        return self.body(x)


def fitting():
    paddle.seed(0)
    random = np.random.default_rng(0)
    data = paddle.io.TensorDataset([random.random((48, 4), np.float32), random.integers(3, size=(48, 1))])
    model = paddle.Model(Net())
    model.prepare(paddle.optimizer.Momentum(0.1, parameters=model.parameters()), nn.CrossEntropyLoss())
    model.fit(data, batch_size=4, shuffle=False, verbose=0)
    return model.evaluate(data, batch_size=8, verbose=0)["loss"]


def training():
    paddle.seed(1)
    model, losses = Net(), []
    rate = paddle.optimizer.lr.StepDecay(0.01, 5)
    optimizer = paddle.optimizer.AdamW(rate, parameters=model.parameters())
    names = list(vars(model))
    for _ in range(12):
        loss = model(paddle.randn([4, 4])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        losses.append(loss.item())
    assert list(vars(model)) == names
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(copy.deepcopy(model), f"{folder}/net", [paddle.static.InputSpec([None, 4])])
        return [*losses, paddle.jit.load(f"{folder}/net")(paddle.ones([5, 4])).sum().item()]


tell(fitting, training)
