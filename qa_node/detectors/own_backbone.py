"""A user's own PyTorch network, 2D or 3D, as PatchCore's backbone."""

import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import mixed_precision
from qa_node.detectors.foreign_code import import_code
from qa_node.detectors.tensors import load_network, save_network
from qa_node.errors import UsageError
from qa_node.runtime.identifiers import short_hash


class OwnBackbone:
    """The network that the class or function `name` returns for `arguments`, with the weights in the file `weights`.

    Its first convolution tells whether it is 2D or 3D. A 3D network gets the `slabs` of a crop as one volume.
    """

    def __init__(
        self, name: str, arguments: Mapping[str, Any], weights: str | None, slabs: int, context: DetectorContext
    ) -> None:
        self.name, self.slabs, self.device = name, slabs, context.device
        self._file_name = f"backbone-{short_hash(repr((name, dict(arguments), weights, slabs)))}"
        build = import_code(name, context)
        torch.manual_seed(context.seed)
        try:
            self.network = build(**arguments)
        except TypeError as error:
            raise UsageError(f"the backbone {name} does not take these backbone_arguments: {error}") from None
        modules = self.network.modules() if isinstance(self.network, nn.Module) else ()
        first = next((each for each in modules if isinstance(each, nn.Conv2d | nn.Conv3d)), None)
        if first is None:
            raise UsageError(f"the backbone {name} must return a torch.nn.Module with a 2D or 3D convolution")
        self._channels, self._is_3d = first.in_channels, isinstance(first, nn.Conv3d)
        if context.bundle:
            load_network(self.network, context.bundle, self._file_name)
        elif weights:
            self._load_weights(Path(weights).expanduser())
        self.network.eval().requires_grad_(False).to(self.device)

    def _load_weights(self, path: Path) -> None:
        """Reads safetensors or a PyTorch checkpoint. Weights that the network lacks, such as a head's, are ignored."""
        try:
            state: Any = (
                load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            )
            state = {key.removeprefix("module."): value for key, value in state.get("state_dict", state).items()}
            missing = self.network.load_state_dict(state, strict=False).missing_keys
        except (OSError, EOFError, RuntimeError, AttributeError, SafetensorError, pickle.UnpicklingError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UsageError(f"cannot load {path} as the state dict of {self.name}: {cause}") from None
        if missing:
            raise UsageError(f"{path} lacks {len(missing)} weights of {self.name}, such as {missing[0]}")

    def save(self, bundle: Path) -> None:
        """Copies the weights into the bundle."""
        save_network(self.network, bundle, self._file_name)

    def feature_maps(self, images: torch.Tensor, layers: Sequence[int | str]) -> list[torch.Tensor]:
        """As `Backbone.feature_maps`, but `layers` names submodules. Each slice of a 3D map counts as an image."""
        names = [str(layer) for layer in layers]
        if self._is_3d:
            images = images.unflatten(0, (-1, self.slabs)).transpose(1, 2)
        maps = self._outputs(images.repeat_interleave(self._channels, dim=1), names)
        if any(not isinstance(each, torch.Tensor) or each.ndim != images.ndim for each in maps):
            raise UsageError(f"each of the layers {', '.join(names)} of {self.name} must return one feature map")
        if self._is_3d:
            depth = maps[0].shape[2]
            maps = [functional.interpolate(each, (depth, *each.shape[3:]), mode="trilinear") for each in maps]
            maps = [each.transpose(1, 2).flatten(0, 1) for each in maps]
        return maps

    def _outputs(self, images: torch.Tensor, names: Sequence[str]) -> list[Any]:
        modules, outputs = dict(self.network.named_modules()), {}
        if not set(names) <= modules.keys():
            children = ", ".join(name for name, _ in self.network.named_children())
            raise UsageError(
                f"`layers` must name submodules of {self.name}, such as {children}; got {', '.join(names)}"
            )

        def keep(name: str, module: nn.Module, inputs: object, output: object) -> None:
            # The next layer may change its input in place.
            outputs[name] = output.to(torch.float32, copy=True) if isinstance(output, torch.Tensor) else output

        hooks = [modules[name].register_forward_hook(partial(keep, name)) for name in names]
        try:
            with mixed_precision(self.device):
                self.network(images)
        finally:
            for hook in hooks:
                hook.remove()
        return [outputs.get(name) for name in names]
