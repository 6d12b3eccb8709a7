"""Neighbours, Jaccard distances, clustering, re-ranking and scores: arrays in, arrays out."""
