"""Services as people deploy them, each run on seeded arrivals with a limit and then without it."""
