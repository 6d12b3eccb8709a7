"""Trained models: their folder, their embeddings and their scores."""
