"""Messages that redirect a task after it was sent."""
