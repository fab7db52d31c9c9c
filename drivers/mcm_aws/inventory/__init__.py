"""What a whole account holds, what it costs, and how a sweep removes it."""
