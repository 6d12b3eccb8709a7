"""Ways to train. Each is a module with a `Config` class and a function `stages(config, encoder, source, target)`."""
