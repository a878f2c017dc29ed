"""Stand-ins on a CPU for what a GPU does: graphs, and waits."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

ATEN = torch.ops.aten
WAITING = {ATEN._local_scalar_dense, ATEN.item, ATEN.is_nonzero, ATEN.nonzero, ATEN.masked_select}
WAITING |= {ATEN._unique2, ATEN.unique_consecutive, ATEN.equal}


class Tape(TorchDispatchMode):
    """As a CUDA graph, it repeats operations on the same memory and with the same numbers."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket not in {*WAITING, ATEN.lift_fresh}, function
        result = function(*args, **(kwargs or {}))
        self.calls.append(
            (function, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result)))
        )
        return result

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, result in self.calls:
            fresh = function(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Waits(TorchFunctionMode):
    """Counts the calls that make the host wait for a device."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        names = {"tolist", "item", "cpu", "numpy", "nonzero", "unique", "unique_consecutive"}
        names |= {"__bool__", "__int__", "__float__", "__index__", "new_tensor"}
        by_mask = function.__name__ in ("__getitem__", "__setitem__") and any(
            getattr(one, "dtype", None) == torch.bool for one in tree_leaves(args[1])
        )
        self.count += function.__name__ in names or by_mask
        return function(*args, **(kwargs or {}))
