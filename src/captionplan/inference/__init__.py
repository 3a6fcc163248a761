"""`Model`: from photos or stored images to captions."""
