"""Person re-identification: its model, losses, methods, evaluation and report sections."""
