"""What every job needs: errors, progress, devices, safe writing, and the versions of stored files."""
