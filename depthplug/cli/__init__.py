"""The `depthplug` command.

Each module has `add_arguments` and `run`, and its docstring is its help. Heavy libraries are
imported inside `run`, so that `--help` answers at once.
"""
