"""OAuth apps, and the tokens that accounts grant to them."""
