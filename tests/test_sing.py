import pytest
import torch

from pipeline.heads.training.sing import Sing

# The six weights and two biases that the SING authors' optimiser has after these steps, in float64.
EXPECTED = {
    1: [0.5094999, -0.9890001, 1.9880001, 1.4885001, 0.2597475, -0.7392502, 0.1099999, -0.1900001],
    4: [0.5379462, -0.9560655, 1.9520704, 1.4540791, 0.2889280, -0.7070795, 0.1399955, -0.1599980],
    5: [0.5237055, -0.9725543, 1.9700584, 1.4713172, 0.2743164, -0.7231929, 0.1249958, -0.1749980],
    12: [0.5662687, -0.9232884, 1.9163091, 1.4199104, 0.3179241, -0.6751793, 0.1699579, -0.1299777],
}


@pytest.mark.parametrize("steps", EXPECTED)
def test_sing_gives_the_reference_values(steps):
    weight = torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]], dtype=torch.float64, requires_grad=True)
    bias = torch.tensor([0.1, -0.2], dtype=torch.float64, requires_grad=True)
    sing = Sing([weight, bias], lr=0.01, weight_decay=0.1)
    assert isinstance(sing, torch.optim.Optimizer)
    for _ in range(steps):
        ((weight**4).sum() + ((bias - 1) ** 2).sum()).backward()
        sing.step()
        sing.zero_grad()
    assert weight.flatten().tolist() + bias.tolist() == pytest.approx(EXPECTED[steps], abs=1e-6)
