"""The attributes that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass

from hushnet.frontends.onnx.site import Site
from hushnet.ir.graph import check_size


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis."""

    kernel: int
    stride: int
    dilation: int
    pads: tuple[int, int]

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


def auto_pad(site: Site) -> str:
    return str(site.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))


def halves(total: int, mode: str) -> tuple[int, int]:
    smaller, larger = total // 2, total - total // 2
    return (smaller, larger) if mode == "SAME_UPPER" else (larger, smaller)


def read_windows(site: Site, kernel: Sequence[int]) -> list[Window]:
    rank, mode = len(kernel), auto_pad(site)
    strides, dilations = (site.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads, windows = site.attribute("pads", [0] * 2 * rank), []
    axes = zip(site[0].shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    for length, size, stride, dilation, before, after in axes:
        if min(size, stride, dilation) < 1:
            raise ValueError("a kernel size, stride or dilation is not positive")
        check_size([length + before + after, size])
        if mode.startswith("SAME"):
            needed = (length - 1) // stride * stride + dilation * (size - 1) + 1 - length
            before, after = halves(max(needed, 0), mode)
        windows.append(Window(size, stride, dilation, (before, after)))
    return windows
