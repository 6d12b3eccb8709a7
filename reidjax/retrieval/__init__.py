"""Neighbours, Jaccard distances, clustering, re-ranking, scores, search and stored embeddings."""
