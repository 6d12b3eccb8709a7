"""The named configs. Each module has `get_config(size)`, which returns an ml-collections `ConfigDict`."""
