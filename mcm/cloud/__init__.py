"""The only caller of drivers: it builds them, and adds deadlines, rate limits, metrics and redaction."""
