"""Objectives for rows of many variables, and for rows that depend on each other."""
