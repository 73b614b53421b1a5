"""What every program needs as it runs: files, checked inputs, resources and progress."""
