"""Real container runtimes and a real cluster. They change the whole machine, so they run only in a guest."""
