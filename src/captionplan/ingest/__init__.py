"""Where data comes from: users' files, the detector and synthetic scenes."""
