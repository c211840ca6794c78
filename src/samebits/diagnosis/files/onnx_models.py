"""Reads an ONNX model: its initializers by name, and its graph without debugging information."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from samebits.diagnosis.files.buffers import cut, describe_bytes, map_path, read_digest
from samebits.diagnosis.files.contents import Entries, Entry, Source, deduplicate_names, from_library_array
from samebits.diagnosis.files.refusals import Refused
from samebits.diagnosis.tensors.arrays import Array, stored_as


def read_onnx(source: Source) -> Entries:
    if not find_spec("onnx"):
        yield from read_digest(source)
        return
    import onnx

    model = onnx.ModelProto.FromString(source.data.tobytes())
    if not model.HasField("graph"):
        raise ValueError("it has no ONNX graph")
    for item in model.metadata_props:
        yield f"(metadata).{item.key}", repr(item.value)
    yield "(opsets)", sorted(f"{item.domain} {item.version}" for item in model.opset_import)
    tensors: list[tuple[str, Entry]] = []
    _extract_tensors(model, "", source, tensors)
    names = deduplicate_names(name for name, _ in tensors)
    yield from zip(names, (entry for _, entry in tensors), strict=True)
    yield "(nodes)", list(map(_describe_node, model.graph.node))
    model.graph.ClearField("node")
    for field in "producer_name", "producer_version", "opset_import":
        model.ClearField(field)
    yield "(graph)", describe_bytes(model.SerializeToString(deterministic=True))


def _extract_tensors(message: Any, name: str, source: Source, tensors: list[tuple[str, Entry]]) -> None:
    """Moves every tensor below `message` to `tensors`, and clears stack traces and generated names."""
    kind = message.DESCRIPTOR.name
    if kind == "TensorProto":
        tensors.append((name or message.name, _read_tensor(message, source)))
        message.Clear()
        return
    if kind == "NodeProto":
        name = message.output[0] if message.output else message.op_type
    elif kind == "AttributeProto":
        name = f"{name}.{message.name}"
    elif kind == "GraphProto":
        name = ""
    for field, value in message.ListFields():
        is_label = field.name == "name" and kind in ("GraphProto", "NodeProto")
        if is_label or field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _extract_tensors(child, name, source, tensors)


def _read_tensor(tensor: Any, source: Source) -> Entry:
    import onnx

    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        reference = {item.key: item.value for item in tensor.external_data}
        location = Path(reference["location"])
        if source.path is None:  # The data file is another member of the archive.
            return repr((tensor.data_type, list(tensor.dims), reference))
        if location.is_absolute() or ".." in location.parts:
            raise Refused(f"keeps {tensor.name} in {location}, which is outside its directory")
        data, offset = map_path(source.path.parent / location), int(reference.get("offset", 0))
        data = cut(data, offset, int(reference.get("length", len(data) - offset)))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name
        if (stored := stored_as(dtype)) is None:
            return f"{dtype} {list(tensor.dims)}: {describe_bytes(data)}"
        return Array(dtype, data.view(stored).reshape(tuple(tensor.dims)))
    values = onnx.numpy_helper.to_array(tensor)
    if values.dtype.kind in "OUT":
        return [repr(values.shape), *map(repr, values.ravel().tolist())]
    return from_library_array(values)


def _describe_node(node: Any) -> str:
    call = f"{', '.join(node.output)} = {node.op_type}({', '.join(node.input)})"
    return f"{call}: {describe_bytes(node.SerializeToString(deterministic=True))}"
