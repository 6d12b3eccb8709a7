"""Ways to train a ReID model. Each module is a `training.task.Method`."""
