"""Passes messages over a public graph whose nodes' features are encrypted. Extra: torch."""

import torch
from torch import nn

import hushnet


class GraphNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.update, self.head = nn.Linear(4, 6), nn.Linear(4, 6), nn.Linear(6, 1)

    def forward(self, x, edge_index):
        senders, receivers = edge_index
        return self.head(self.update(x).index_add(0, receivers, self.message(x)[senders]).relu())


torch.manual_seed(0)
model, edges = GraphNetwork(), torch.randint(10, (2, 25))

# The model has no batch axis, so each tuple holds the secret arguments of one whole call.
calibration = [(torch.randn(10, 4),) for _ in range(100)]
program = hushnet.compile(model, calibration, public={"edge_index": edges})
print(program.report())

x = torch.randn(10, 4)
print("Encrypted:", program.run(x).ravel().round(2))
print("PyTorch:  ", model(x, edges).detach().numpy().ravel().round(2))
