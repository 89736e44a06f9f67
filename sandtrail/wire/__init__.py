"""What Sandtrail's processes say to each other, and over which sockets."""
