"""Optional apps. The core imports none of them, and they import only documented names."""
