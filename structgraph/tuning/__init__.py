"""Choose the parameters that are left to the data, as docs/tuning.md describes.

`search.search` is the way in. It is given a `Learner`, which fits, and `Parameter` objects, which
say where to look and what is simpler. It knows no estimator, and no parameter by its name.
"""
