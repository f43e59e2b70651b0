"""Teach a neural network to read digits from nothing but the sums of pairs of them.

The network's outputs are likelihood evidence on two digits. The model knows that their sum is
observed, and its gradients tell the network what each image must have been. The model's own table
of how common each digit is gets learned along the way.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits

import tensorcomp as tc
from tensorcomp.torch import CompositionalModule

torch.manual_seed(0)
images, digits = map(torch.tensor, load_digits(return_X_y=True))
images, train, test = images.float() / 16, slice(1400), slice(1400, None)

adds_up = np.add.outer(np.arange(10), np.arange(10))[..., None] == np.arange(19)
addition = CompositionalModule(
    tc.Table(np.ones(10), "first")
    >> tc.Table(np.ones(10), "second")
    >> tc.Table(adds_up, ["first", "second", "sum"])
)
reader = torch.nn.Sequential(
    torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10), torch.nn.Softmax(1)
)
optimiser = torch.optim.Adam([*reader.parameters(), *addition.parameters()], lr=0.01)

for step in range(401):
    first, second = torch.randint(train.stop, (2, 128))
    seen = {"first": reader(images[first]), "second": reader(images[second])}
    loss = (addition(seen) - addition({**seen, "sum": digits[first] + digits[second]})).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 100 == 0:
        right = (reader(images[test]).argmax(1) == digits[test]).float().mean()
        print(f"step {step:3}: loss {loss.item():.3f}, unseen digits read rightly {right:.0%}")
