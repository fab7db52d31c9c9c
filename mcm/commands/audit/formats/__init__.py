"""The formats of an audit's report, and the tables and sentences that they share."""
