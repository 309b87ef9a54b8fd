"""The non-convex loops. Each is written once, and is handed the function that solves a step."""
