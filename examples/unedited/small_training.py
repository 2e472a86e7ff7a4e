"""Trains a small PyTorch network to tell two spirals apart."""

import time

import torch

start = time.perf_counter()
torch.manual_seed(0)
labels = torch.randint(2, (2048,))
angles = torch.rand(2048) * 6 + 0.5
points = torch.stack([angles * (angles + torch.pi * labels).cos(), angles * (angles + torch.pi * labels).sin()], 1)

blocks = [layer for _ in range(4) for layer in (torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU())]
model = torch.nn.Sequential(torch.nn.Linear(2, 64), *blocks, torch.nn.Linear(64, 2))
criterion = torch.nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8000)

for step in range(8000):
    batch = torch.randint(len(points), (32,))
    loss = criterion(model(points[batch]), labels[batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    if step in (0, 5, 10, 20, 40):
        print(f"result: loss {loss.item():.5f}")

print(f"result: accuracy {(model(points).argmax(1) == labels).float().mean():.2f}")
print(f"took {time.perf_counter() - start:.2f} s")
