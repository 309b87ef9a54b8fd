"""Input checks, errors, threads, and the driver that every iteration runs under."""
