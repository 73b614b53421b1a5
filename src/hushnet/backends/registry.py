"""Finds back ends by name: hushnet's own, and those that other packages register."""

from importlib.metadata import EntryPoint, entry_points

from hushnet.backends.contract import Backend
from hushnet.errors import InputError, ResourceError, first_line

GROUP = "hushnet.backends"
_OWN = {
    "native": "hushnet.backends.native:Native",
    "onnxruntime": "hushnet.backends.onnxruntime:OnnxRuntime",
    "acl": "hushnet.backends.acl:ComputeLibrary",
    "reference": "hushnet.backends.reference:Reference",
}


def find(request: str) -> Backend:
    """`request` is a name, with any options after a colon."""
    name, _, options = request.partition(":")
    points = (
        [EntryPoint(name, _OWN[name], GROUP)]
        if name in _OWN
        else entry_points(group=GROUP, name=name)
    )
    if not (point := next(iter(points), None)):
        names = ", ".join(dict.fromkeys([*_OWN, *sorted(entry_points(group=GROUP).names)]))
        raise InputError(
            f"The back end {name[:80]!r} isn't installed. Install its package, or use one of: "
            f"{names}."
        )
    try:
        kind = point.load()
    except Exception as error:
        raise ResourceError(
            f"The back end {name!r} can't be imported: {first_line(error)}. Install it again."
        ) from error
    if not (
        isinstance(kind, type) and issubclass(kind, Backend) and getattr(kind, "name", "") == name
    ):
        raise ResourceError(
            f"{point.value} must be a subclass of hushnet.backends.Backend whose name is {name!r}."
        )
    return kind(options)
