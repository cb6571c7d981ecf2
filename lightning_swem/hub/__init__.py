"""Model folders, downloads and uploads, and registration with the Auto classes."""
