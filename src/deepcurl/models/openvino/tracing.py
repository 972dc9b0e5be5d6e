"""Records one call of a torch function as an OpenVINO model."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from deepcurl.models.openvino.loader import openvino, ops
from deepcurl.models.openvino.operations import TracedTensor, Translation, to_int64_node, to_node
from deepcurl.models.openvino.precision import ConversionError

TorchFunction = Callable[[Tensor], dict[str, Tensor]]
"""Maps a batch of images to named outputs (B, D)."""


class EagerDispatchMode(TorchDispatchMode):
    """Intercepts each torch operation. In inference mode, composite operations such as `linear` arrive whole."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes a second


class _Tracer(EagerDispatchMode):
    """Translates each operation that depends on the input. The results of all others become constants."""

    def __init__(self, translations: Mapping[str, Translation]) -> None:
        super().__init__()
        self._translations = translations
        # By `id` of the tensor. None marks a tensor whose storage was modified through another view.
        self._traced_tensors: dict[int, TracedTensor | None] = {}
        # By storage address. This also keeps the tensors alive, so that no id or address is reused.
        self._storage_views: dict[int, list[Tensor]] = defaultdict(list)

    def register_tensor(self, tensor: Tensor, output: Any) -> None:
        """Record that the OpenVINO node `output` computes `tensor`."""
        if list(output.shape) != list(tensor.shape):
            raise ConversionError(f"a translation has shape {list(output.shape)} instead of {list(tensor.shape)}")
        self._traced_tensors[id(tensor)] = TracedTensor(output, tuple(tensor.shape))
        self._storage_views[tensor.untyped_storage().data_ptr()].append(tensor)

    def resolve_argument(self, value: Any) -> Any:
        """Return `value` with each registered tensor, also in nested sequences, replaced by its `TracedTensor`."""
        if isinstance(value, list | tuple):
            return [self.resolve_argument(item) for item in value]
        resolved = self._traced_tensors.get(id(value), value)
        if resolved is None and value is not None:
            raise ConversionError("a tensor is modified in place through a view")
        return resolved

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        traced_args = self.resolve_argument(args)
        traced_kwargs = {key: self.resolve_argument(value) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
        if not _has_traced_tensor([*traced_args, *traced_kwargs.values()]):
            return result
        name = function.overloadpacket.__name__
        if name.endswith("_"):  # an in-place operation invalidates all views of its result
            if not isinstance(traced_args[0], TracedTensor):
                raise ConversionError(f"the operation {name} modifies a constant")
            for view in self._storage_views[result.untyped_storage().data_ptr()]:
                self._traced_tensors[id(view)] = None
        if not (translate := self._translations.get(name.removesuffix("_"))):
            raise ConversionError(f"the operation {name} is not supported")
        tensors = list(result) if isinstance(result, list | tuple) else [result]
        if any(tensor.dtype != torch.float32 for tensor in tensors):
            raise ConversionError(f"the operation {name} does not return float32")
        outputs = translate(tuple(tensors[0].shape), *traced_args, **traced_kwargs)
        for tensor, output in zip(tensors, outputs if isinstance(outputs, list) else [outputs], strict=True):
            self.register_tensor(tensor, output)
        return result


def _has_traced_tensor(value: Any) -> bool:
    return any(map(_has_traced_tensor, value)) if isinstance(value, list) else isinstance(value, TracedTensor)


def trace_function(function: TorchFunction, example_input: Tensor, translations: Mapping[str, Translation]) -> Any:
    """Return an `openvino.Model` for inputs of the shape of `example_input`, with the named outputs of `function`.

    `translations` maps the name of each supported ATen operation to its `Translation`.
    """
    tracer = _Tracer(translations)
    parameter = ops.parameter(list(example_input.shape), openvino.Type.f32)
    tracer.register_tensor(example_input, parameter)
    with torch.inference_mode(), tracer:
        results = function(example_input)
    # Each output gets its own reshape node, since two names may refer to one tensor.
    outputs = [
        ops.reshape(to_node(tracer.resolve_argument(tensor)), to_int64_node(tensor.shape), False)
        for tensor in results.values()
    ]
    model = openvino.Model(outputs, [parameter])
    for name, output in zip(results, model.outputs, strict=True):
        output.set_names({name})
    return model
