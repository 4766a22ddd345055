"""The scoring rules, as SymPy expressions."""
