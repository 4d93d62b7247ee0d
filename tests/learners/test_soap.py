"""SOAP against a plain NumPy version of the paper's rule."""

import numpy as np
import pytest
import torch

from erl.kernels.products import new_arithmetic
from erl.kernels.soap import BASIS, COVARIANCE, TRANSPOSED_BASIS, note_covariance, rotated_adamw
from erl.learners.soap import Soap
from erl.nets.weights import Weights

OUTPUTS, INPUTS, LR, DECAY = 20, 17, 0.01, 0.1


class PlainSoap:
    """One matrix, in float64."""

    def __init__(self, weight):
        self.weight, self.t = weight.astype(float), 0
        self.m, self.v = np.zeros((2, *weight.shape))
        self.c, self.q = np.zeros((INPUTS, INPUTS)), np.eye(INPUTS)

    def step(self, g):
        self.t += 1
        if self.t % 4 == 0:
            self.c = 0.99 * self.c + g.T @ g
        self.m = 0.9 * self.m + 0.1 * g  # unrotated, as in the paper
        self.v = 0.999 * self.v + 0.001 * (g @ self.q) ** 2
        step = self.m @ self.q / (1 - 0.9**self.t) / (np.sqrt(self.v / (1 - 0.999**self.t)) + 1e-8)
        self.weight = (1 - LR * DECAY) * self.weight - LR * step @ self.q.T

    def refresh(self):
        order = np.argsort(-np.diag(self.q.T @ self.c @ self.q))
        old, self.q = self.q, np.linalg.qr(self.c @ self.q[:, order])[0]
        self.v = self.v @ (old.T @ self.q) ** 2


def gradients(count):
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(INPUTS, INPUTS)))[0] * 0.8 ** np.arange(INPUTS)
    return (rng.normal(size=(count, OUTPUTS, INPUTS)) @ mixing.T).astype("f")


def soap_of(weight, most_inputs=INPUTS):
    weights = Weights.of(torch.tensor(weight).flatten(), torch.zeros(0))
    return Soap(weights, np.array([[[[INPUTS, OUTPUTS, 0]]]]), most_inputs), weights


def by_reference(soap, weights, grad):
    soap.descend(torch.tensor(grad).flatten(), LR, DECAY)


def by_kernel(soap, weights, grad):
    squares, spare, how = soap.squares.numpy(), np.zeros(grad.size, "f"), new_arithmetic()
    step = int(weights.steps.add_(1))
    if step % 4 == 0:
        note_covariance(grad, squares[COVARIANCE], spare, how)
    state = weights.params.numpy(), grad.copy(), *weights.moments.numpy()
    rotated_adamw(*state, step, LR, DECAY, squares[BASIS], squares[TRANSPOSED_BASIS], spare, how)


@pytest.mark.parametrize("descend", [by_reference, by_kernel])
def test_the_steps_are_the_papers_across_refreshes(descend):
    start = np.random.default_rng(1).normal(size=(OUTPUTS, INPUTS)).astype("f")
    plain, (soap, weights) = PlainSoap(start), soap_of(start)
    for t, grad in enumerate(gradients(160), 1):
        plain.step(grad.astype(float))
        descend(soap, weights, grad)
        soap.refresh_if_due(updates=1)
        if t % 50 == 0:
            plain.refresh()
    assert np.abs(plain.weight - start).mean() > 0.1
    np.testing.assert_allclose(weights.params.view(OUTPUTS, INPUTS), plain.weight, atol=2e-3)


def test_the_basis_becomes_the_covariances_eigenvectors():
    soap, weights = soap_of(np.zeros((OUTPUTS, INPUTS), "f"))
    for grad in gradients(40):
        by_reference(soap, weights, grad)
    for _ in range(100):
        soap.refresh()
    basis, _, covariance = soap.squares.view(3, INPUTS, INPUTS).double().numpy()
    values = np.linalg.eigvalsh(covariance)[::-1]
    np.testing.assert_allclose(basis.T @ covariance @ basis, np.diag(values), atol=1e-4 * values[0])


def test_a_layer_with_too_many_inputs_takes_pytorchs_adamw():
    theirs = torch.ones(OUTPUTS, INPUTS, requires_grad=True)
    (soap, weights), adamw = (
        soap_of(theirs.detach().numpy(), INPUTS - 1),
        torch.optim.AdamW([theirs], LR, weight_decay=DECAY),
    )
    for grad in gradients(60):
        by_reference(soap, weights, grad)
        soap.refresh_if_due(updates=1)
        theirs.grad = torch.tensor(grad)
        adamw.step()
    torch.testing.assert_close(weights.params, theirs.detach().flatten())


def test_gradients_of_zero_leave_the_basis_orthogonal():
    soap, weights = soap_of(np.ones((OUTPUTS, INPUTS), "f"))
    for grad in 0 * gradients(4):
        by_reference(soap, weights, grad)
    soap.refresh()
    basis = soap.squares[BASIS].view(INPUTS, INPUTS)
    torch.testing.assert_close(basis.T @ basis, torch.eye(INPUTS))
