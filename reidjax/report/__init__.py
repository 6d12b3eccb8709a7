"""One self-contained HTML page of tables, curves and rows of pictures."""
