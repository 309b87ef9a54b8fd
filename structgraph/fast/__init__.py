"""The fast back end: a few specialised engines, and a general one for all the rest."""
