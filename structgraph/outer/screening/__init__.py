"""Large problems over all pairs, solved on the likely edges and then checked on the others."""
