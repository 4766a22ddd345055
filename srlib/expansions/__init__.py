"""Cumulants of a total score, and the higher-order terms that are built from them."""
