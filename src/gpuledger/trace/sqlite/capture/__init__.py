"""What an export says of the capture itself: where it was made, and how it went."""
