"""The client's side of `hushnet serve`."""

from hushnet.remote.connection import Remote, connect

__all__ = ["Remote", "connect"]
