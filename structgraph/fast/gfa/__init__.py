"""GFA's whole problem in factored form, and its two steps over vectors."""
