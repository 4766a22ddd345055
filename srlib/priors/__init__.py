"""Objective priors from the Godambe information, and the reading of any other."""
