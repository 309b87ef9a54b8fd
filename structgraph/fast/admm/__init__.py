"""The general engine, which takes any atom that has a prox."""
