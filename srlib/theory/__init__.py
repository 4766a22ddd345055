"""The quantities in the book's derivations, for users who want to check or extend them."""
