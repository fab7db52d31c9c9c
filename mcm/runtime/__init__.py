"""What every controller runs on: threads, time, metrics, HTTP endpoints and logs."""
