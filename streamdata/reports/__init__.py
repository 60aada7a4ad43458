"""What a pack holds and what an epoch will do, in forms for people to read."""
