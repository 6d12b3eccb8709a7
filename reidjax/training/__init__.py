"""The one training loop, and what it asks of a task and its stages. It knows no product."""
