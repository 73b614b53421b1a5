"""Runs a plan's chunks within a budget: in memory, through files, or on a cluster."""
