"""Recognise a plain MLP, which the kernels can run."""

from collections.abc import Iterator

from torch import nn

Layer = tuple[int, int, bool, str]
"""Inputs, outputs, whether a LayerNorm follows, and the activation."""


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential and not (module._forward_hooks or module._forward_pre_hooks):
        for child in module:
            yield from _leaves(child)
    else:
        yield module


def plain_layers(module: nn.Module) -> list[Layer] | None:
    """None unless the module is a Sequential of Linear, LayerNorm and activations, with nothing tied or frozen."""
    module, layers = getattr(module, "as_sequential", module), list[Layer]()
    for leaf in _leaves(module):
        kind, is_open = type(leaf), bool(layers) and layers[-1][3] == "linear"
        if leaf._forward_hooks or leaf._forward_pre_hooks:
            return None
        if type(leaf) is nn.Linear:
            layers.append((leaf.in_features, leaf.out_features, False, "linear"))
        elif kind is nn.LayerNorm and is_open and not layers[-1][2] and leaf.eps == 1e-5:
            layers[-1] = *layers[-1][:2], True, "linear"
        elif kind in (nn.ReLU, nn.Tanh, nn.ELU) and is_open and getattr(leaf, "alpha", 1) == 1:
            layers[-1] = *layers[-1][:3], kind.__name__.lower()
        else:
            return None
    trainable = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
    return layers if trainable == sum(n_out * (n_in + 1 + 2 * normed) for n_in, n_out, normed, _ in layers) else None
