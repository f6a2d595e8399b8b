"""What every system and move is built from. It names none of them."""
