"""People's joints: COCO data, networks, losses, methods and evaluation."""
