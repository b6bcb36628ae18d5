"""The one-node cases that `generate_cases.py` writes, in a module for each family of operators."""
