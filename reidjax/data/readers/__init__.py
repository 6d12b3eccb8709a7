"""From folders, manifests and public layouts to records."""
