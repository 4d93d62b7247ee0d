"""The mode in which a user's module is run."""

from torch import nn


def deterministic(module: nn.Module) -> nn.Module:
    """`module` in evaluation mode, such that it can still be differentiated on a GPU.

    cuDNN backpropagates through a recurrent layer only in training mode, so those stay in it, with no dropout.
    """
    for layer in module.eval().modules():
        if isinstance(layer, nn.RNNBase):
            layer.train()
            layer.dropout = 0.0
    return module
