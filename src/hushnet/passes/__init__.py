"""Passes from graph to graph that no one back end owns."""
