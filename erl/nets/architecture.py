"""Any module as a function of a flat vector."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map

from erl.errors import ErlError
from erl.nets.actors import LinearPathMLP
from erl.nets.factories import deterministic
from erl.numerics import LAYER_NORM_EPSILON

Layer = tuple[int, int, bool, str]
"""Inputs, outputs, whether a LayerNorm follows, and the activation."""

Role = Literal["weight", "bias", "normalisation", "linear path"]
States = Any
"""What a module takes: a tensor, or a dict or tuple of tensors that all start with the same batch axes."""
_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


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
        elif kind is nn.LayerNorm and is_open and not layers[-1][2] and leaf.eps == LAYER_NORM_EPSILON:
            layers[-1] = *layers[-1][:2], True, "linear"
        elif kind in (nn.ReLU, nn.Tanh, nn.ELU) and is_open and getattr(leaf, "alpha", 1) == 1:
            layers[-1] = *layers[-1][:3], kind.__name__.lower()
        else:
            return None
    trainable = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
    return layers if trainable == sum(n_out * (n_in + 1 + 2 * normed) for n_in, n_out, normed, _ in layers) else None


def map_states(function: Callable[[Tensor], Tensor], states: States) -> States:
    return tree_map(function, states)


def first_tensor(states: States) -> Tensor:
    return tree_leaves(states)[0]


def repeated(states: States, count: int) -> States:
    """From [B, ...] to [count, B, ...], without a copy."""
    return map_states(lambda own: own.expand(count, *own.shape), states)


@contextmanager
def _plain_attention() -> Iterator[None]:
    """PyTorch's fused attention can be neither differentiated in evaluation mode nor batched over genomes."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


@dataclass(frozen=True)
class Part:
    """One parameter's place in a genome."""

    name: str
    columns: slice
    shape: torch.Size
    role: Role


class Architecture:
    """Maps a genome, the module's trainable parameters end to end, to a network.

    Tied parameters appear once. Buffers and frozen parameters are not in a genome: they stay as they were in
    `module`, which is copied, never changed, and run in evaluation mode.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = deterministic(copy.deepcopy(module))
        self._original = copy.deepcopy(module)
        self.parts: list[Part] = []
        self.size = 0
        """D, the length of a genome."""
        for name, parameter in self._module.named_parameters():
            if parameter.requires_grad:
                columns = slice(self.size, self.size + parameter.numel())
                self.parts.append(Part(name, columns, parameter.shape, self._role(name, parameter)))
                self.size = columns.stop
        if not self.parts:
            raise ErlError(f"{type(module).__name__} has no trainable parameters, so there is nothing to evolve.")
        self.neurons = torch.cat(list(self._number_neurons()))
        """[D]: the neuron that each entry belongs to."""
        self._vectorises = not any(isinstance(m, nn.RNNBase | nn.RNNCellBase) for m in self._module.modules())
        attends = any(isinstance(m, nn.MultiheadAttention) for m in self._module.modules())
        self._mode = _plain_attention if attends else nullcontext
        self._plain = plain_layers(self._module)
        self._placed: tuple[torch.device, torch.dtype] | None = None

    def flatten(self, module: nn.Module) -> Tensor:
        """The genome [D] of a module with this architecture."""
        parameters = dict(module.named_parameters())
        for part in self.parts:
            if part.name not in parameters or parameters[part.name].shape != part.shape:
                raise ErlError(f"this module has another architecture: it lacks a {part.name} of {list(part.shape)}.")
        return torch.cat([parameters[part.name].detach().reshape(-1) for part in self.parts])

    def to_module(self, genome: Tensor) -> nn.Module:
        """A new module, on the genome's device, with its own copy of the weights."""
        self.check(genome.unsqueeze(0))
        module = copy.deepcopy(self._original).to(genome.device, genome.dtype)
        for name, value in self._named(genome.detach()).items():
            module.get_parameter(name).data.copy_(value)
        return module

    @property
    def main_role(self) -> Role:
        """What an operator on weight matrices changes: those, or in a module that has none, its vectors."""
        roles = {part.role for part in self.parts}
        return "weight" if "weight" in roles else "bias" if "bias" in roles else "normalisation"

    @property
    def has_linear_path(self) -> bool:
        return any(part.role == "linear path" for part in self.parts)

    def check(self, genomes: Tensor) -> None:
        if genomes.ndim != 2 or genomes.shape[1] != self.size:
            raise ErlError(
                f"expected genomes of shape [P, {self.size}], got {list(genomes.shape)}. "
                "Make one with arch.flatten(module), and stack them."
            )

    def mask(self, *roles: Role, like: Tensor) -> Tensor:
        """[D]: 1 where an entry has one of the roles and 0 elsewhere, with the dtype and device of `like`."""
        return torch.cat([like.new_full((part.shape.numel(),), part.role in roles) for part in self.parts])

    def run(self, genome: Tensor, states: States) -> Tensor:
        """One genome's outputs on states [B, ...]; the first, if the module returns several."""
        if self._placed != (genome.device, genome.dtype):
            self._placed = genome.device, genome.dtype
            self._module.to(*self._placed)
        with self._mode():
            output = functional_call(self._module, self._named(genome), (states,))
        return output[0] if isinstance(output, tuple | list) else output

    def forward(self, genomes: Tensor, states: States) -> Tensor:
        """genomes: [P, D]; states: [P, B, ...] -> [P, B, ...]."""
        if self._vectorises:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "There is a performance drop")
                    return vmap(self.run)(genomes, states)
            except RuntimeError:  # no batching rule, or control flow on data; a real error comes again below
                pass
        outputs = torch.stack([self.run(genome, map_states(itemgetter(k), states)) for k, genome in enumerate(genomes)])
        self._vectorises = False
        return outputs

    def per_genome(self, genomes: Tensor, states: States) -> States:
        """States [B, ...] or [P, B, ...] as [P, B, ...].

        Where the first axis has length P and the module takes `states[0]` as a batch, they are per genome.
        """
        states = map_states(lambda own: own.to(genomes if own.is_floating_point() else genomes.device), states)
        if all(own.ndim > 1 + own.is_floating_point() and len(own) == len(genomes) for own in tree_leaves(states)):
            try:
                with torch.no_grad():
                    output = self.run(genomes[0], map_states(itemgetter(0), states))
                if output.ndim > 1 and len(output) == first_tensor(states).shape[1]:
                    return states
            except (RuntimeError, ValueError, IndexError, AssertionError):
                pass
        return repeated(states, len(genomes))

    def _named(self, genome: Tensor) -> dict[str, Tensor]:
        pieces = genome.split([part.shape.numel() for part in self.parts])
        return {part.name: piece.view(part.shape) for part, piece in zip(self.parts, pieces, strict=True)}

    def _owner(self, name: str) -> nn.Module:
        return self._module.get_submodule(name.rpartition(".")[0])

    def _role(self, name: str, parameter: Tensor) -> Role:
        owner = self._owner(name)
        if isinstance(owner, LinearPathMLP):
            return "linear path"
        if isinstance(owner, _NORMS) or (parameter.ndim < 2 and type(owner).__name__.endswith("Norm")):
            return "normalisation"
        return "weight" if parameter.ndim > 1 else "bias"

    def _number_neurons(self) -> Iterator[Tensor]:
        """A neuron is an output's incoming weights, its bias, and its entries in a normalisation that follows."""
        layers: dict[tuple[object, ...], int] = {}
        count, latest = 0, (0, 0)
        for part in self.parts:
            owner, leaf = self._owner(part.name), part.name.rpartition(".")[2]
            axis = int(isinstance(owner, _TRANSPOSED) and part.role == "weight")
            shape = part.shape or torch.Size([1])
            units, layer = shape[axis], ""
            if isinstance(owner, nn.RNNBase | nn.RNNCellBase):  # all of a unit's gates go together
                units, layer = min(units, owner.hidden_size), leaf.partition("_l")[2]
            key = id(owner), layer, units
            if key not in layers and part.role == "normalisation" and latest[1] == units:
                layers[key] = latest[0]
            elif key not in layers:
                layers[key], count = count, count + units
            latest = layers[key], units
            along = [-1 if k == axis else 1 for k in range(len(shape))]
            yield (layers[key] + torch.arange(shape[axis]) % units).view(along).expand(shape).reshape(-1)
