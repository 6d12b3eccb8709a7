"""One self-contained HTML page for an evaluation, a search or a run."""
