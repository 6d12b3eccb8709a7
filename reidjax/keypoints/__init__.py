"""Skeletons, heatmaps and their scores. Arrays go in, and arrays come out."""
