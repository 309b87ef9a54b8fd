"""Problems and results: they join the declarations to the loops and the back ends."""
