"""Ways to train. Each module has a `Config`, the data that it `NEEDS`, and a function `stages`."""
