"""The graph, its operators, and the NumPy reference that defines them."""
