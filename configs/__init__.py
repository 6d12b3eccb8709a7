"""The named configs. Each module has `get_config(size)`, which returns a whole, locked `ConfigDict`."""
