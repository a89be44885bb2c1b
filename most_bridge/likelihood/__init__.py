"""Arrays in, value and derivatives out. Nothing here knows pandas."""
