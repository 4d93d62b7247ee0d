import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from erl.kernels import compiler, mlp, optimiser, products, tiles
from erl.kernels.activations import TANH, activate, exp, log1p
from erl.kernels.layout import mlp_tables
from erl.nets import actors, flat
from erl.nets.weights import Weights


def test_tanh_is_within_its_stated_error():
    x = np.linspace(-30, 30, 200_001, dtype=np.float32)
    activate(y := x.copy(), TANH)
    assert np.abs(y - np.tanh(x.astype(float))).max() < 2e-6
    assert np.abs(y).max() <= 1


def test_exp_and_log1p_are_as_exact_as_float32():
    for ours, theirs, low, high in (exp, np.exp, -40, 80), (log1p, np.log1p, 0, 1):
        x = np.linspace(low, high, 2001, dtype=np.float32)
        np.testing.assert_allclose([ours(value) for value in x], theirs(x.astype(float)), rtol=1e-5)


def test_layer_norm_keeps_its_variance_far_from_zero():
    y = (1000 + torch.randn(64, 8, generator=torch.Generator().manual_seed(0))).numpy()
    expected = torch.nn.functional.layer_norm(torch.from_numpy(y.T).double(), (64,))
    mlp._norm(y, np.repeat(np.float32([1, 0]), 64), y.copy(), *np.zeros((2, 8), "f"), False)
    np.testing.assert_allclose(y.T, expected, atol=1e-3)


def test_a_change_to_a_constant_or_to_a_file_beside_a_kernel_gives_it_another_cache(monkeypatch, tmp_path):
    constants, beside, folders = tmp_path / "numerics.txt", tmp_path / "beside.py", set()
    monkeypatch.setattr(compiler.numerics, "__file__", str(constants))
    for clip, rate in (50, 1), (5, 1), (5, 2):
        constants.write_text(f"OBSERVATION_CLIP = {clip}")
        beside.write_text(f"RATE = {rate}")
        folders.add(compiler._cache_folder.__wrapped__(tmp_path))
    assert len(folders) == 3


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 7, 16, 32, 48, 50, 100, 128]))
def test_products_equal_numpys_and_stay_inside_their_arrays(outputs, inputs, batch):
    rng = np.random.default_rng(0)
    weight, x, grad = (rng.normal(size=s).astype("f") for s in ((outputs, inputs), (inputs, batch), (outputs, batch)))
    bias = rng.normal(size=outputs).astype("f")
    for product, arguments, finish, expected in [
        (products.apply, (weight, False, x), (tiles.BIAS, bias), weight @ x + bias[:, None]),
        (products.apply, (weight, False, x), (tiles.BIAS_RELU, bias), (weight @ x + bias[:, None]).clip(0)),
        (products.apply, (weight, True, grad), (tiles.NOTHING, bias), weight.T @ grad),
        (products.apply, (weight, True, grad), (tiles.GATE, x.reshape(-1)), weight.T @ grad * (x > 0)),
        (products.outer, (grad, x), (), grad @ x.T),
    ]:
        fenced = np.full(expected.size + 200, 7, np.float32)
        product(*arguments, out := fenced[100:-100].reshape(expected.shape), *finish, products.new_arithmetic())
        np.testing.assert_allclose(out, expected, atol=1e-4)
        assert (fenced[:100] == 7).all() and (fenced[-100:] == 7).all()


@pytest.mark.parametrize(("lanes", "cpu", "features"), [(8, "haswell", "+avx2,+fma"), (4, "x86-64", "+sse2")])
def test_products_are_right_on_narrower_cpus_too(lanes, cpu, features):
    """Without AVX2 there are no tiles, as on ARM."""
    if lanes >= tiles.LANES:
        pytest.skip("this CPU already runs that code, or can't")
    narrow = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    test = f"{__file__}::test_products_equal_numpys_and_stay_inside_their_arrays"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-qp", "no:cacheprovider", test], env=os.environ | narrow, check=True
    )


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
@pytest.mark.parametrize("normed", [False, True])
def test_mlp_gradients_equal_autograds(activation, normed):
    torch.manual_seed(0)
    module = actors.mlp([5, 24, 17, 3], activation, normed)
    params = flat.bind(module, "cpu").add_(0.1 * torch.randn(flat.size(module))).numpy()
    x, slope = torch.randn(48, 5, requires_grad=True), torch.randn(48, 3)
    d_x, *d_params = torch.autograd.grad(module(x), [x, *module.parameters()], slope)

    layers, columns, grads = (
        mlp_tables([[5, 24, 17, 3]], activation, normed)[0],
        x.detach().numpy().T.copy(),
        params * 0,
    )
    tape = mlp.new_tape(layers, 48)
    np.testing.assert_allclose(mlp.forward(params, layers, columns, tape).T, module(x).detach(), atol=1e-4)
    mlp.backward(params, layers, columns, tape, slope.numpy().T.copy(), grads)
    np.testing.assert_allclose(grads, torch.cat([d.flatten() for d in d_params]), atol=1e-3)
    np.testing.assert_allclose(
        mlp.backward(params, layers, columns, tape, slope.numpy().T.copy(), grads[:0]).T, d_x, atol=1e-4
    )


@pytest.mark.parametrize("clip", [0.0, 0.5])
def test_both_adams_equal_pytorchs(clip):
    torch.manual_seed(0)
    theirs = torch.nn.Parameter(torch.randn(50))
    ours, params, moments = (
        Weights.of(theirs.detach().clone(), torch.zeros(50)),
        theirs.detach().numpy().copy(),
        np.zeros((2, 50), "f"),
    )
    reference = torch.optim.AdamW([theirs], lr=0.01, weight_decay=0.1)
    for step in range(1, 40):
        theirs.grad = torch.randn(50) * step
        ours.descend(theirs.grad, 0.01, 0.1, clip)
        optimiser.clip_gradient(grads := theirs.grad.numpy().copy(), clip)
        optimiser.adamw(params, grads, *moments, step, 0.01, 0.1)
        torch.nn.utils.clip_grad_norm_([theirs], clip or np.inf)
        reference.step()
    np.testing.assert_allclose(ours.params, theirs.detach(), atol=1e-5)
    np.testing.assert_allclose(params, theirs.detach(), atol=1e-5)
