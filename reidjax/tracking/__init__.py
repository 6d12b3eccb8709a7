"""Following people through one camera's frames, and from camera to camera."""
