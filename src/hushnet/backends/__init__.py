"""What runs the parts of a program. Back ends don't know each other."""
