"""Trains PaddleClas's PP-LCNet from random weights, on noisy copies of ten random pictures."""

import time

import paddle
from paddleclas import PPLCNet_x0_25

start = time.perf_counter()
paddle.seed(0)
originals = paddle.rand([10, 3, 64, 64])
model = PPLCNet_x0_25(class_num=10)
criterion = paddle.nn.CrossEntropyLoss()
rate = paddle.optimizer.lr.CosineAnnealingDecay(0.003, 120)
optimizer = paddle.optimizer.Momentum(rate, parameters=model.parameters(), weight_decay=3e-5)
for step in range(120):
    labels = paddle.randint(0, 10, [16])
    loss = criterion(model(originals[labels] + 0.1 * paddle.rand([16, 3, 64, 64])), labels)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    rate.step()
    if step < 6:
        print(f"result: loss {loss.item():.3f}")

model.eval()
with paddle.no_grad():
    right = (model(originals + 0.05).argmax(1) == paddle.arange(10)).sum().item()
print(f"result: {'most' if right > 7 else 'few'} of the pictures are recognised")
print(f"took {time.perf_counter() - start:.2f} s")
