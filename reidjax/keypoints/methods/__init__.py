"""Ways to train a keypoint model. Each module is a `training.task.Method`."""
