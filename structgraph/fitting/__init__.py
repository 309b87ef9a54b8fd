"""One fit of a problem to prepared data, with EM for heavy tails and gaps, and its density."""
