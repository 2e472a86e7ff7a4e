"""Trains LeNet with `paddle.Model.fit`, on noisy copies of ten random pictures."""

import time

import numpy as np
import paddle


class Pictures(paddle.io.Dataset):
    def __init__(self, count: int) -> None:
        random = np.random.default_rng(0)
        originals = random.random((10, 1, 28, 28), np.float32)
        self.labels = random.integers(10, size=(count, 1))
        self.pictures = originals[self.labels[:, 0]] + random.random((count, 1, 28, 28), np.float32)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.pictures[index], self.labels[index]

    def __len__(self) -> int:
        return len(self.labels)


start = time.perf_counter()
paddle.seed(0)
model = paddle.Model(paddle.vision.models.LeNet())
optimizer = paddle.optimizer.Momentum(1e-4, parameters=model.parameters())
model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
model.fit(Pictures(4096), batch_size=32, epochs=6, shuffle=False, verbose=0)
scores = model.evaluate(Pictures(512), batch_size=32, verbose=0)
print(f"result: loss {scores['loss'][0]:.3f}, accuracy {scores['acc']:.2f}")
print(f"took {time.perf_counter() - start:.2f} s")
