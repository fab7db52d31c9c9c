"""What Azure has and what it answers, as plain data. Nothing here makes a request."""
