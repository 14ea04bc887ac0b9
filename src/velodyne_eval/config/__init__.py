"""What the user asked for: settings, and the checked plan that follows from them."""
