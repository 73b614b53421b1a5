"""Other tools' entry points, so that a script moves over by changing its imports."""
