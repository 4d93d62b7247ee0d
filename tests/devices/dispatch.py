"""What PyTorch dispatches on a CPU shows what a GPU would be asked to do."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

FROM_HOST, WAITS = {"lift_fresh"}, {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}


class Dispatched(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = 0
        """All but views: each is a kernel on a GPU."""
        self.gathered = 0
        """Bytes that were copied by indexing."""
        self.uncapturable = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, result = function.overloadpacket.__name__, function(*args, **kwargs or {})
        is_indexing = name.startswith(("index", "_index_put", "gather"))
        is_by_mask = is_indexing and any(getattr(own, "dtype", None) is torch.bool for own in tree_leaves(args[1]))
        if name in FROM_HOST | WAITS or is_by_mask:
            self.uncapturable.append(name)
        self.operations += not function.is_view
        self.gathered += result.nbytes if is_indexing else 0
        return result
